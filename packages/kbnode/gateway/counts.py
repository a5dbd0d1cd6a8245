"""What each API's `usage` means, in tokens that can be priced."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

BYTES_PER_TOKEN = 4  # for an estimate, where the provider gave no count
Counts = dict[str, Counter[str]]  # by model, then by `input`, `cached`, `cache_write` and `output`


def field(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def total(counts: Counts) -> int:
    return sum(kinds.total() for kinds in counts.values())


def _number(usage: Any, *names: str) -> int:
    value = field(usage, *names)
    return int(value) if type(value) in (int, float) and 0 < value < 1 << 40 else 0


def _anthropic(usage: dict[str, Any], model: str) -> Counts:
    """`iterations` lists every pass of a model. The figures beside it leave out all but the answer's own."""
    steps = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    has_answer = any(field(step, "type") in ("message", "fallback_message") for step in steps)
    counts = defaultdict[str, Counter[str]](Counter)
    for step in steps if has_answer else [*steps, usage]:
        counts[str(field(step, "model") or model)].update(
            input=_number(step, "input_tokens"),
            cached=_number(step, "cache_read_input_tokens"),
            cache_write=_number(step, "cache_creation_input_tokens"),
            output=_number(step, "output_tokens"),
        )
    return counts


def _openai(usage: dict[str, Any], model: str) -> Counts:
    """Routers repeat the cached tokens under other names, and some show reasoning only in the total."""
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    aliases = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")
    return _split(
        model,
        prompt=_number(usage, "prompt_tokens") or _number(usage, "input_tokens"),
        cached=_number(details, "cached_tokens") or max(_number(usage, name) for name in aliases),
        written=_number(details, "cache_write_tokens") or _number(usage, "cache_creation_input_tokens"),
        output=_number(usage, "completion_tokens") or _number(usage, "output_tokens"),
        whole=_number(usage, "total_tokens"),
    )


def _gemini(usage: dict[str, Any], model: str) -> Counts:
    return _split(
        model,
        prompt=_number(usage, "promptTokenCount") + _number(usage, "toolUsePromptTokenCount"),
        cached=_number(usage, "cachedContentTokenCount"),
        written=0,
        output=_number(usage, "candidatesTokenCount") + _number(usage, "thoughtsTokenCount"),
        whole=_number(usage, "totalTokenCount"),
    )


def _split(model: str, *, prompt: int, cached: int, written: int, output: int, whole: int) -> Counts:
    """`prompt` includes what was read from the cache and written to it."""
    cached = min(cached, prompt)
    written = min(written, prompt - cached)
    fresh = prompt - cached - written
    return {
        model: Counter(input=fresh, cached=cached, cache_write=written, output=max(output, whole - prompt))
    }


COUNTS_BY_API: dict[str, Callable[[dict[str, Any], str], Counts]] = {
    "anthropic": _anthropic,
    "openai": _openai,
    "gemini": _gemini,
}
