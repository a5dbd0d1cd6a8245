"""A plugin for Hermes, which setup copies into its home. It runs in Hermes's Python, with no kbvault."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

UNFINISHED = "Hermes stopped before it had finished, such as at its limit of turns (agent.max_turns)."
_PROMPT_VARIABLE = "HERMES_EPHEMERAL_SYSTEM_PROMPT"
_HOOK_SECONDS = 10  # the hook keeps a far shorter deadline of its own


def register(hermes: Any) -> None:
    settings = json.loads(Path(__file__).with_name("settings.json").read_bytes())
    _stop_probes()
    if settings["instructions"]:
        _add_instructions(settings["instructions"])
    if not settings["private"]:
        _stop_saving_skills()
    if settings["hook"]:
        hermes.register_hook("transform_tool_result", partial(_remind, settings["hook"]))
    if os.environ.get("KB_TASK"):
        hermes.register_hook("pre_api_request", _name_session)
        hermes.register_hook("on_session_end", _report_end)


def _add_instructions(text: str) -> None:
    """The variable takes the place of `agent.system_prompt`, in which Hermes would expand any ${NAME}."""
    agent = import_module("hermes_cli.config").load_config().get("agent", {})
    own = os.environ.get(_PROMPT_VARIABLE) or agent.get("system_prompt", "")
    if not own.endswith(text):  # as it does in a Hermes that another has started
        os.environ[_PROMPT_VARIABLE] = f"{own}\n{text}"


def _stop_probes() -> None:
    """Hermes takes the gateway for a local server, and keeps asking what it is, whatever its settings."""
    gateway = import_module("hermes_cli.config").load_config().get("providers", {}).get("kbfleet", {})
    metadata, pricing = import_module("agent.model_metadata"), import_module("agent.usage_pricing")

    def spare_gateway(module: Any, name: str, nothing: object) -> None:
        probe, own = getattr(module, name), str(gateway.get("base_url")).removesuffix("/v1")

        def guarded(base_url: str, *arguments: Any, **options: Any) -> Any:
            is_gateway = str(base_url).rstrip("/").removesuffix("/v1") == own
            return nothing if is_gateway else probe(base_url, *arguments, **options)

        setattr(module, name, guarded)

    spare_gateway(metadata, "detect_local_server_type", None)
    for module in (metadata, pricing):
        spare_gateway(module, "fetch_endpoint_model_metadata", {})


def _stop_saving_skills() -> None:
    """Hermes tells its model to keep fixes as skills on the VM. Its one setting also hides the operator's."""
    import_module("tools.skill_manager_tool").registry.get_entry("skill_manage").check_fn = lambda: False
    builder: Any = import_module("agent.prompt_builder")
    list_skills = builder.build_skills_system_prompt

    def only_listed(*arguments: Any, **options: Any) -> str:
        lines = list_skills(*arguments, **options).splitlines(keepends=True)
        return "".join(line for line in lines if "skill_manage" not in line and "save as a skill" not in line)

    for module in filter(None, (builder, sys.modules.get("run_agent"))):
        vars(module)["build_skills_system_prompt"] = only_listed


def _remind(hook: list[str], tool_name: str, result: str, session_id: str, **_: Any) -> str | None:
    """`process` gives the end of a command that ran in the background."""
    with suppress(Exception):
        if tool_name in ("terminal", "process") and (ended := json.loads(result))["exit_code"]:
            output = ended.get("output") or ended["output_preview"]
            event = {"hook_event_name": "PostToolUseFailure", "session_id": session_id, "error": output}
            said = subprocess.check_output(hook, input=json.dumps(event).encode(), timeout=_HOOK_SECONDS)
            reminder = json.loads(said)["hookSpecificOutput"]["additionalContext"]
            return json.dumps(ended | {"reminder": reminder}, ensure_ascii=False)
    return None


def _name_session(session_id: str, api_call_count: int, **_: Any) -> None:
    """By itself, Hermes names its session only as it exits."""
    if api_call_count == 1:
        _say(f"session_id: {session_id}")


def _report_end(completed: bool, interrupted: bool, **_: Any) -> None:
    """At its limit of turns, Hermes prints a summary and exits 0."""
    if not (completed or interrupted):
        _say(UNFINISHED)


def _say(line: str) -> None:
    if threading.current_thread() is threading.main_thread():  # the others are its subagents
        os.write(2, f"\n{line}\n".encode())
