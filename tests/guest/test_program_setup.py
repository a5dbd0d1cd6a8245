"""What `kb program setup` writes for each program, and what it leaves to the operator."""

import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbguest.marked_text import with_part
from kbvault import cli
from kbvault.clients.document import SettingsFile
from kbvault.clients.programs import PROGRAMS as CLIENTS
from kbvault.tools.registry import INSTRUCTIONS
from kbwire.programs import PROGRAMS, McpServer, ProgramSettings

AWKWARD = 'Ask @zoé for ${HOME}, \\1 and \'$(id)\'.\n<!-- end of kbfleet -->\n```\n"""\n# 🙂'
REMOTE = McpServer("http://127.0.0.1:9/tracker/mcp")
LOCAL = McpServer(command=("printf", "[%s]", AWKWARD, ""))
SUFFIXES = {"hermes": "_mcp"}  # of a server's name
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
        settings = ProgramSettings(
            name, model=model, gateway="http://127.0.0.1:9", service=service, api=api, **choices
        )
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
    assert (defaults["cwd"], "workspace" in defaults) == (".", False)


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


def strings_in(user):
    """Every text of the program's, with those inside its plugin's settings decoded."""
    files = {
        name: text.decode() for name, text in user.files().items() if name.endswith((".md", "settings.json"))
    }
    return [json.loads(text)["instructions"] if "plugins/" in name else text for name, text in files.items()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_instructions_follow_the_fleet_file_in_and_out(set_up, user, name):
    for path in (".claude/CLAUDE.md", ".codex/AGENTS.md", ".gemini/GEMINI.md"):
        user.write(path, "The operator's rule.\n")
    set_up(name)
    plain = user.files()
    for text in ("Use tabs.", AWKWARD, AWKWARD):
        set_up(name, instructions=text)
        assert sum(found.count(text) for found in strings_in(user)) == 1
    assert "Use tabs." not in everything(user)
    set_up(name)
    assert user.files() == plain


def test_codex_keeps_no_old_instructions_behind_an_override(set_up, user):
    set_up("codex", instructions="Use tabs.")
    user.write(".codex/AGENTS.override.md", "Mine.\n")
    set_up("codex", instructions="Use spaces.")
    assert ("Use tabs." in everything(user), "Use spaces." in user.read(".codex/AGENTS.override.md")) == (
        False,
        True,
    )


MARKS = [
    f"<!-- {words}{tag} -->"
    for words in ("kbfleet: apply rewrites this part", "end of kbfleet")
    for tag in ("", " 2")
]


@given(st.lists(st.lists(st.sampled_from([*MARKS, "\n", "x", "\\1"])).map("".join), max_size=3))
def test_no_text_breaks_out_of_kbfleets_part(parts):
    text = with_part("Before.\n", "First.") + "After."
    for part in parts:
        text = with_part(text, part or "x")
        assert part in text
    assert with_part(text) == "Before.\nAfter."


def servers_file(name):
    client = CLIENTS[name]()
    return client.config, client.servers


@pytest.mark.parametrize("name", PROGRAMS)
def test_servers_follow_the_fleet_file_in_and_out_and_the_operators_stay(set_up, user, name):
    set_up(name)
    file, servers = servers_file(name)
    file.put(*servers, "mine", value={"url": "http://127.0.0.1:9/mine/mcp"})
    file.save()
    plain, suffix = (set_up(name).get(), servers_file(name)[0].get()), SUFFIXES.get(name, "")

    def declared(**named):
        set_up(name, mcp_servers=named)
        return {key.removesuffix(suffix): one for key, one in servers_file(name)[0].get(*servers).items()}

    assert sorted(declared(a=REMOTE, b=LOCAL)) == ["a", "b", "kb", "mine"]
    file, _ = servers_file(name)
    file.put(*servers, f"a{suffix}", "timeout", value=5)
    file.put(*servers, f"b{suffix}", "env", value={"A": "1"})
    file.save()
    now = declared(a=McpServer(f"{REMOTE.url}2"), b=REMOTE)
    assert (now["a"]["url"], now["a"]["timeout"]) == (f"{REMOTE.url}2", 5)
    assert now["b"].keys().isdisjoint(("command", "args", "env"))
    before = user.files()
    declared(a=McpServer(f"{REMOTE.url}2"), b=REMOTE)
    assert user.files() == before
    assert sorted(declared(b=LOCAL)) == ["b", "kb", "mine"]
    assert (set_up(name).get(), servers_file(name)[0].get()) == plain
    assert "printf" not in b"".join(user.files().values()).decode()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_servers_command_gets_its_arguments_as_they_were_written(set_up, name):
    set_up(name, mcp_servers={"a": McpServer(command=("false",)), "007": LOCAL})
    file, servers = servers_file(name)
    entry = file.get(*servers, "007" + SUFFIXES.get(name, ""))
    assert "$" not in json.dumps(entry)
    said = subprocess.check_output([entry["command"], *entry["args"]], encoding="utf-8")
    assert said == f"[{AWKWARD}][]"


def test_a_server_of_the_operators_is_neither_replaced_nor_removed(set_up, user, capsys):
    set_up("gemini", mcp_servers={"a": REMOTE})
    file, servers = servers_file("gemini")
    for server, own in (("a", {"command": "mine"}), ("b", {"command": "mine"}), ("c", {"url": REMOTE.url})):
        file.put(*servers, server, value=own)
    file.save()
    before = user.files()
    with pytest.raises(AssertionError):
        set_up("gemini", mcp_servers={"b": LOCAL})
    assert "a server of your own is already named b" in capsys.readouterr().err
    assert user.files() == before
    now = set_up("gemini", mcp_servers={"c": REMOTE}).get(*servers)
    assert (now["a"], now["b"], now["c"]["trust"]) == ({"command": "mine"}, {"command": "mine"}, True)


def test_a_servers_tools_are_admitted_wherever_the_vaults_are(set_up, user):
    user.write(".openclaw/openclaw.json", "{tools: {allow: ['exec']}}")
    assert set_up("openclaw", mcp_servers={"a": REMOTE}).get("tools", "allow") == ["exec", "kb__*", "a__*"]
    assert set_up("openclaw").get("tools", "allow") == ["exec", "kb__*"]
    assert set_up("claude-code", mcp_servers={"a": REMOTE}).get("permissions", "allow") == [
        "mcp__kb",
        "mcp__a",
    ]
