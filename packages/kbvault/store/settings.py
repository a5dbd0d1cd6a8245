"""A workspace's settings, as the fleet file gives them and `.kb/settings.json` publishes them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

from kbvault.errors import BadRequest

FORMAT_VERSION = 1
LANGUAGES = ("en", "fr")
SEARCH_MODES = ("keywords", "hybrid")
DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Language = Literal["en", "fr"]
SearchMode = Literal["keywords", "hybrid"]


def _threshold(default: int, meaning: str) -> int:
    return field(default=default, metadata={"description": meaning})


@dataclass(frozen=True)
class MemorySettings:
    """The thresholds of upkeep and temperature. Each is a whole number from 1 up."""

    project_max_lines: int = _threshold(150, "A project note longer than this, History aside, is compressed.")
    history_max_lines: int = _threshold(200, "A longer History moves to a linked archive note.")
    stalled_growth_lines: int = _threshold(
        40, "A note is flagged once it has grown by this much while its current state stood still."
    )
    stale_state_days: int = _threshold(14, "A current state older than this is said to look out of date.")
    experimental_sessions: int = _threshold(
        30, "An experimental agent profile unused for this many agent sessions is flagged."
    )
    hot_uses: int = _threshold(3, "A note is hot when used this many times within `hot_days`.")
    hot_days: int = _threshold(7, "The period over which uses are counted.")
    index_max_notes: int = _threshold(30, "The most notes named in `_workspace/index.md`.")
    index_max_profiles: int = _threshold(50, "The most agent profiles named in their index.")

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) is not int or value < 1:
                raise BadRequest(f"memory.{name} must be a whole number from 1 up, not {value!r}.")


@dataclass(frozen=True)
class VaultSettings:
    language: Language = "en"
    record_queries: bool = True
    search: SearchMode = "keywords"
    memory: MemorySettings = field(default_factory=MemorySettings)
    embedding_model: str = DEFAULT_EMBEDDING_MODEL

    def __post_init__(self) -> None:
        if self.language not in LANGUAGES:
            raise BadRequest(f"language must be {' or '.join(LANGUAGES)}, not {self.language!r}.")
        if self.search not in SEARCH_MODES:
            raise BadRequest(f"search must be {' or '.join(SEARCH_MODES)}, not {self.search!r}.")
        if not isinstance(self.record_queries, bool):
            raise BadRequest(f"record_queries must be true or false, not {self.record_queries!r}.")
        if not isinstance(self.embedding_model, str) or not self.embedding_model:
            raise BadRequest(f"embedding_model must be a model's name, not {self.embedding_model!r}.")

    def to_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """Read settings from JSON data.

        Unknown keys are passed over: during a rollout a newer keeper publishes to older servers.
        """
        if not isinstance(data, Mapping):
            raise BadRequest("the settings must be a JSON object.")
        if (version := data.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise BadRequest(
                f"the settings have version {version!r}; this kb reads {FORMAT_VERSION}. Upgrade kb."
            )
        values = _known(cls, data)
        return cls(**{**values, "memory": MemorySettings(**_known(MemorySettings, values.get("memory", {})))})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            return cls.from_dict(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"the settings are not valid JSON: {error}.") from None


def _known(kind: type, data: object) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise BadRequest(f"expected a JSON object of settings, not {data!r}.")
    return {item.name: data[item.name] for item in fields(kind) if item.name in data}
