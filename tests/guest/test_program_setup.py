"""What `kb program setup` writes for each program, and what it leaves to the operator."""

import json
import re

import pytest

from kbvault import cli
from kbvault.clients.document import SettingsFile
from kbvault.tools.registry import INSTRUCTIONS
from kbwire.programs import PROGRAMS, ProgramSettings

OPENCLAW_PROVIDER = ("models", "providers", "kbfleet")
FILES = {
    "claude-code": (".claude/settings.json", "JSON"),
    "openclaw": (".openclaw/openclaw.json", "JSON5"),
    "hermes": (".hermes/config.yaml", "YAML"),
    "codex": (".codex/config.toml", "TOML"),
    "gemini": (".gemini/settings.json", "JSONC"),
}
OPERATORS = {
    "claude-code": {("env", "CLAUDE_CODE_MAX_OUTPUT_TOKENS"): "900", ("skipWebFetchPreflight",): False},
    "openclaw": {
        (*OPENCLAW_PROVIDER, "timeoutSeconds"): 900,
        (*OPENCLAW_PROVIDER, "models"): [
            {"id": "other", "name": "Other"},
            {"id": "qwen3", "name": "Mine", "contextWindow": 90_000, "compat": {"supportsStore": False}},
        ],
        ("agents", "defaults", "model"): {"primary": "kbfleet/qwen3", "fallbacks": ["kbfleet/other"]},
        ("agents", "defaults", "workspace"): "~/desk",
    },
    "hermes": {
        ("model", "context_length"): 90_000,
        ("agent", "max_turns"): 5,
        ("security", "tirith_enabled"): True,
        ("providers", "kbfleet", "extra_body"): {"top_k": 5},
        ("plugins", "enabled"): ["mine", "kbfleet"],
    },
    "codex": {
        ("model_context_window",): 90_000,
        ("features", "plugins"): True,
        ("model_providers", "kbfleet", "request_max_retries"): 9,
    },
    "gemini": {
        ("model", "compressionThreshold"): 0.2,
        ("modelConfigs", "customOverrides"): [{"match": {"model": "x"}, "modelConfig": {"model": "y"}}],
    },
}


@pytest.fixture
def set_up(user, tmp_path, monkeypatch):
    monkeypatch.setenv("KB_VAULT", str(user.vault))
    monkeypatch.setenv("KB_PROGRAM", str(tmp_path / "program.json"))

    def run(name, model="qwen3", api="openai", service="model", **choices):
        settings = ProgramSettings(name, "", model, "http://127.0.0.1:9", service, api, **choices)
        (tmp_path / "program.json").write_text(settings.to_json())
        assert cli.main(["program", "setup"]) == 0
        return SettingsFile(user.home / FILES[name][0], FILES[name][1])

    return run


@pytest.mark.parametrize(
    ("model", "call", "is_responses"),
    [
        ("gpt-6.3-astra", "", True),
        ("gpt-5.6-sol", "", True),
        ("o4-mini", "", True),
        ("my-azure-deployment", "responses", True),
        ("gpt-4.1", "responses", False),
        ("gpt-6-sol", "chat", False),
        ("openai/gpt-6-sol", "", False),
        ("gpt-oss-120b", "", False),
        ("olmo3", "", False),
    ],
)
def test_openais_current_models_are_called_through_responses(set_up, model, call, is_responses):
    hermes, openclaw = (set_up(name, model, openai_call=call) for name in ("hermes", "openclaw"))
    assert hermes.get("model", "provider") == "custom:kbfleet"
    assert (hermes.get("providers", "kbfleet", "api_mode"), openclaw.get(*OPENCLAW_PROVIDER, "api")) == (
        ("codex_responses", "openai-responses")
        if is_responses
        else ("chat_completions", "openai-completions")
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_the_operator_set_stays(set_up, user, name):
    file = set_up(name)
    for keys, value in OPERATORS[name].items():
        file.put(*keys, value=value)
    file.save()
    file = set_up(name)
    assert {keys: file.get(*keys) for keys in OPERATORS[name]} == OPERATORS[name]
    before = user.files()
    set_up(name)
    assert user.files() == before


@pytest.mark.parametrize("name", PROGRAMS)
def test_sizes_follow_the_fleet_file_in_and_out(set_up, name):
    plain = set_up(name).get()
    set_up(name, context_tokens=80_000, output_tokens=8888)
    text = json.dumps(set_up(name, context_tokens=131_072, output_tokens=7777).get())
    assert ("0.0625" if name == "gemini" else "131072") in text  # half of it, as a share of 1,048,576
    assert ("7777" in text, "8888" in text) == (name != "codex", False)
    assert set_up(name).get() == plain


def test_the_fleet_files_size_replaces_the_operators(set_up):
    file = set_up("hermes")
    file.put("model", "context_length", value=90_000)
    file.save()
    assert set_up("hermes", context_tokens=70_000).get("model", "context_length") == 70_000


@pytest.mark.parametrize(("model", "api"), [("gpt-6-sol", "openai"), ("claude-haiku-4-5", "anthropic")])
def test_openclaw_lets_a_current_model_think_see_and_answer_at_length(set_up, model, api):
    [entry] = set_up("openclaw", model, api).get(*OPENCLAW_PROVIDER, "models")
    assert (entry["reasoning"], entry["input"], entry["maxTokens"]) == (True, ["text", "image"], 32_000)


def test_openclaw_works_in_the_tasks_folder_and_keeps_the_memory_that_it_has(set_up, user):
    assert set_up("openclaw").get("agents", "defaults", "workspace") == "~/work"
    user.write(".openclaw/workspace/memory/monday.md", "Paint the fence.")
    defaults = set_up("openclaw").get("agents", "defaults")
    assert (defaults["cwd"], "workspace" in defaults) == ("~/work", False)


def test_hermes_leaves_the_gateway_with_its_service(set_up):
    set_up("hermes")
    assert set_up("hermes", service="", api="").get("model") == {"default": "qwen3"}


def everything(user):
    """All that setup wrote for the program, without its own record and its plugins' code."""
    kept = (text for name, text in user.files().items() if not re.search(r"\.kbfleet-|\.py$|\.mjs$", name))
    return b"\n".join(kept).decode()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_private_memory_and_the_reminders_follow_the_fleet_file_in_and_out(set_up, user, name):
    plain, text = set_up(name).get(), everything(user)
    assert ("remind" in text, "--quiet" in text) == (True, False)
    set_up(name, private_memory=True)
    assert everything(user) != text
    set_up(name, reminders=("save",))
    assert (everything(user).count("remind"), "--quiet" in everything(user)) == (1, True)
    set_up(name, reminders=())
    assert not re.search("remind|trusted_hash", everything(user))
    assert set_up(name).get() == plain


@pytest.mark.parametrize(
    ("name", "path", "event"),
    [
        ("claude-code", ".claude/settings.json", "PostToolUseFailure"),
        ("codex", ".codex/hooks.json", "PostToolUse"),
        ("gemini", ".gemini/settings.json", "AfterTool"),
    ],
)
def test_the_operators_hooks_stay(set_up, user, name, path, event):
    own = {"matcher": ".*", "hooks": [{"type": "command", "command": "audit"}]}
    user.write(path, json.dumps({"hooks": {event: [own]}}))
    settings = set_up(name)
    assert [group == own for group in user.read_json(path)["hooks"][event]] == [True, False]
    if name == "codex":
        assert list(settings.get("hooks", "state")) == [f"{user.home / path}:post_tool_use:1:0"]
    set_up(name, reminders=())
    assert user.read_json(path)["hooks"] == {event: [own]}


@pytest.mark.parametrize(
    ("name", "path"),
    [("codex", ".codex/AGENTS.md"), ("codex", ".codex/AGENTS.override.md"), ("gemini", ".gemini/GEMINI.md")],
)
def test_the_operators_instructions_stay_around_kbfleets(set_up, user, name, path):
    file = user.write(path, before := b"\xef\xbb\xbfR\xe9gle un.\r\n")
    set_up(name)
    file.write_bytes(whole := file.read_bytes() + b"Rule two.")
    assert whole.startswith(before + b"<!-- kbfleet")
    assert (INSTRUCTIONS.encode() in whole) == (name == "codex")
    set_up(name)
    assert file.read_bytes() == whole


def test_hermes_keeps_the_operators_prompt_and_disabled_tools(set_up, user):
    user.write(
        ".hermes/config.yaml", "agent:\n  system_prompt: |\n    Be kind.\n  disabled_toolsets: [memory]\n"
    )
    set_up("hermes")
    agent = set_up("hermes", private_memory=True).get("agent")
    assert (agent["system_prompt"][:9], agent["system_prompt"].count(INSTRUCTIONS)) == ("Be kind.\n", 1)
    assert agent["disabled_toolsets"] == ["memory"]


def test_the_settings_of_an_earlier_release_get_the_defaults():
    settings = ProgramSettings.from_dict({"version": 1, "program": "codex"})
    assert (settings.reminders, settings.private_memory) == (("known-error",), False)


def test_connect_installs_no_hook_and_leaves_a_persons_memory_alone(user):
    assert user.connect("--unattended", *PROGRAMS) == 0
    assert not re.search(
        "hook|remind|memor|plugins", everything(user).replace(str(user.home.parent), ""), re.I
    )


@pytest.mark.parametrize(
    "own", ["[web] # mine", "\n  - web # mine", "\n    - 'web' # mine\n    # - off", "[] # mine", "# mine"]
)
def test_hermes_lists_are_edited_however_the_operator_wrote_them(set_up, user, own):
    user.write(".hermes/config.yaml", f"agent:\n  disabled_toolsets: {own}\nplugins:\n  enabled: {own}")
    kept = ["web"] * ("web" in own)
    file = set_up("hermes")
    assert file.get("agent", "disabled_toolsets") == [*kept, "memory", "session_search"]
    assert file.get("plugins", "enabled") == [*kept, "kbfleet"]
    assert set_up("hermes", private_memory=True).items("agent", "disabled_toolsets") == kept
    assert user.read(".hermes/config.yaml").count("# mine") == 2
