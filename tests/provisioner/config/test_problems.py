"""What a bad file is told."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbfleet.errors import FleetFileError
from tests.support.fleet_text import CHECKSUM, EXAMPLE, fleet_text, load, problems, public_key

SECRET = "3f2b8c1e-7a4d-4e9b-b6c2-91d05e7f8a34"
URL = "url: https://pve"
DNS = "nameservers: 192.0.2.1"


def test_every_problem_comes_at_once_in_the_order_of_the_lines():
    text = fleet_text(
        "workspaces:\n"
        "  Équipe:\n"
        "    node: pvee\n"
        "    vault-size: 2G\n"
        "    agents:\n"
        "      alice: {memory: 4096}\n"
        "      alice:\n"
        "    cores: 4\n",
        network="{nameserver: 192.0.2.1}",
    )
    assert problems(text) == [
        "line 5: network.nameserver: Unknown key. Did you mean nameservers?",
        "line 8: workspaces.Équipe: 'Équipe' cannot be a host name and a folder. "
        "Use up to 30 lower-case letters, digits and inner hyphens. Did you mean equipe?",
        "line 9: workspaces.Équipe.node: pvee is not among `nodes`. Did you mean pve?",
        "line 10: workspaces.Équipe.vault-size: Unknown key. Did you mean vault_size?",
        "line 12: workspaces.Équipe.agents.alice.memory: 4096 has no unit. "
        "Write 4096M for mebibytes or 4096G for gibibytes.",
        "line 13: workspaces.Équipe.agents.alice: This is already given on line 12. Keep one of the two.",
        "line 14: workspaces.Équipe.cores: This key belongs under defaults or under "
        "workspaces.NAME.agents.NAME or under workspaces.NAME.defaults. Check its indentation.",
    ]


@pytest.mark.parametrize(
    ("section", "value", "words"),
    [
        ("name", "", "name: This is missing"),
        ("name", "a" * 31, "Use up to 30"),
        ("name", "../etc", "cannot be a host name"),
        ("version", "2\nnew_key: 1", "Upgrade kbfleet"),
        ("'[key]'", "1", "Unknown key"),
        ("version", "one", "Write 1"),
        ("proxmox", "", "Add it, with url"),
        ("proxmox", "https://pve", "takes indented keys"),
        ("proxmox", "{url: http://pve}", "in the clear"),
        ("proxmox", "{url: https://root@pve}", "does not belong in this URL"),
        ("proxmox", "{url: https://pve:99999}", "valid host and port"),
        ("proxmox", "{url: https://pve/proxmox}", "under a path"),
        ("proxmox", f"{{{URL}, fingerprint: {CHECKSUM}, ca_file: ca.pem}}", "Keep one of the two"),
        ("proxmox", f"{{{URL}, fingerprint: AB:CD}}", "pvenode cert info"),
        ("proxmox", f"{{{URL}, token_file: ~nobody-at-all/token}}", "Write the full path"),
        ("nodes", "[]", "Give at least one"),
        ("nodes", "pve", "a list of names"),
        ("nodes", "{a: {address: h}, b: {address: H}}", "'a' has this address too"),
        *(
            ("nodes", f'{{pve: {{address: "{address}"}}}}', "not a host name")
            for address in (
                "root@pve",
                "pve:22",
                "-v",
                "a b",
                "a\\nPort 1",
                "%h",
                "*",
                "fe80::1%a",
                "10.0.0.256",
            )
        ),
        ("ssh", "{operators: {a: ~/.ssh/id.pub}}", "Paste the one line"),
        ("ssh", f"{{operators: {{a: {public_key(1)[:-8]}}}}}", "not a whole SSH public key"),
        ("ssh", f"{{operators: {{a: {public_key(1)} {public_key(2)}}}}}", "two keys"),
        ("ssh", f"{{operators: {{a: {public_key(1)}, b: {public_key(1)} b@c}}}}", "also the key of 'a'"),
        ("network", "{nameservers: [127.0.0.53]}", "A VM cannot reach"),
        ("network", "{nameservers: [1.1.1.1, 1.1.1.2, 1.1.1.3, 1.1.1.4]}", "at most 3"),
        ("network", "{nameservers: []}", "at least one"),
        ("network", f"{{{DNS}, subnet: 8.8.0.0/22}}", "not private"),
        ("network", f"{{{DNS}, subnet: 127.0.0.0/22}}", "not private"),
        ("network", f"{{{DNS}, subnet: 10.0.0.1/24}}", "Did you mean 10.0.0.0/24?"),
        ("network", f"{{{DNS}, subnet: 10.0.0.0/30}}", "Use a /29"),
        ("network", f"{{{DNS}, gateway: 10.77.0.1}}", "only for an existing bridge"),
        ("network", f"{{{DNS}, bridge: vmbr1, gateway: 10.77.3.255}}", "not a host of 10.77.0.0/22"),
        ("image", f"{{url: /tmp/a.qcow2, checksum: {CHECKSUM}}}", "The node downloads"),
        ("defaults", "{ram: 2G}", "Did you mean memory?"),
        ("defaults", "{memory: 2M}", "at least 512M"),
        ("defaults", "{memory: '1,024M'}", "thousands or for decimals"),
        ("defaults", "{cores: two}", "not a whole number"),
        ("defaults", "{cores: 0}", "at least 1"),
        ("defaults", "{clients: [claude]}", "Did you mean claude-code?"),
        ("defaults", "{roles: [no-such-role]}", "There is no folder"),
        ("defaults", "{vars: {my-var: 1}}", "not an Ansible variable name"),
        ("defaults", "{vars: {ansible_host: a}}", "reserved"),
        ("template", "{vars: {kbfleet_name: a}}", "reserved"),
        ("template", "{egress: }", "has no value"),
        ("limits", "{patience: nan}", "limits.patience"),
        ("backup", "{repository: /r, password_file: pass}", "must start with /"),
        ("backup", "{repository: /r, password_file: /p, schedule: 0 3 * * *}", "systemd calendar"),
        ("backup", '{repository: "/r\\nb", password_file: /p}', "one line"),
        ("workspaces", "{a-b: {agents: [c]}, a: {agents: [b-c]}}", "named 'a-b-c'"),
        ("workspaces", "{a: {agents: [b, b]}}", "already given"),
        ("workspaces", "{a: , b: {renamed_from: a}}", "still in this file"),
        ("workspaces", "{a: {renamed_from: c}, b: {renamed_from: c}}", "Only one can keep"),
        ("workspaces", f"{{w: {{people: {{a: {public_key(1)}, b: {public_key(1)}}}}}}}", "also the key"),
        ("workspaces", "{w: {memory: 4G}}", "set on its agent"),
        ("workspaces", "{w: {memory: {hot_day: 3}}}", "Did you mean hot_days?"),
        ("workspaces", "{w: {memory: {hot_days: 0}}}", "at least 1"),
        ("workspaces", "{w: {language: de}}", "Known: en, fr"),
        ("workspaces", "{w: {egress: }}", "has no value"),
        ("workspaces", "{w: {egress: internt}}", "Did you mean internet?"),
        ("workspaces", "{w: {egress: [{to: 10.0.0.1, port: 1}]}}", "Did you mean ports?"),
        ("workspaces", "{w: {egress: [{to: 10.0.0.1, ports: []}]}}", "List some"),
        ("workspaces", "{w: {egress: [{to: 10.0.0.1, ports: [9-1]}]}}", "not a port"),
        ("workspaces", "{w: {egress: [{to: 10.0.0.1, protocol: udp}]}}", "applies to `ports`"),
    ],
)
def test_one_mistake_gets_one_message_at_its_line(section, value, words):
    text = fleet_text(**{section: value})
    line = [line.partition(":")[0] for line in text.split("\n")].index(section) + 1
    (problem,) = problems(text)
    assert problem.startswith(f"line {line}: ")
    assert words in problem


@pytest.mark.parametrize(
    ("rest", "line", "words"),
    [
        ("workspaces:\n  w:\n    description: Note: this\n", 9, "needs quotes"),
        ("workspaces:\n  w:\n    agents: [a, b\n  x:\n", 9, "Close the bracket"),
        ('workspaces:\n  w:\n    description: "open\n\n', 9, "Close the quote"),
        ("defaults:\n  cores: 2\n\tmemory: 2G\n", 9, "A tab indents this line"),
        ("defaults:\n  vars:\n    a: {{ b }}\n", 9, "in quotes"),
        ("defaults: !!python/object:os.system {}\n", 7, "tags are not read"),
        ("defaults: *nothing\n", 7, "No anchor"),
        ("defaults: &loop {vars: *loop}\n", 7, "inside its own anchor"),
        ("---\nname: other\n", 7, "second YAML document"),
        ("<<<<<<< HEAD\nrevision: 1\n=======\nrevision: 2\n>>>>>>> main\n", 7, "merge conflict"),
        ("# a\u2028b\n", 7, "U+2028"),
        pytest.param("a: " + "[" * 40 + "]" * 40, 7, "more than 32 levels deep", id="nesting"),
        pytest.param("a: " + "[" * 100_000, 7, "deep. Flatten it", id="endless nesting"),
        pytest.param("\r" * 1_000_000, 50_001, "50,000 lines", id="lines"),
        ("```\n", 7, "Markdown fence"),
        pytest.param(
            "a: [&n0 x, " + ", ".join(f"&n{n + 1} [*n{n}]" for n in range(40)) + "]",
            7,
            "more than 32 levels deep",
            id="nesting by aliases",
        ),
        pytest.param(
            "a: [&n0 x, " + ", ".join(f"&n{n + 1} [{f'*n{n}, ' * 9}]" for n in range(20)) + "]",
            7,
            "aliases written out",
            id="many values by aliases",
        ),
        pytest.param(f"a: [&n {'x' * 100_000}, {'*n, ' * 100}]", 7, "8 MiB", id="much text by aliases"),
    ],
)
def test_text_that_cannot_be_read(rest, line, words):
    (problem,) = problems(fleet_text(rest))
    assert problem.startswith(f"line {line}: ")
    assert words in problem


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "- a\n", "words"])
def test_a_file_with_no_settings(text):
    assert problems(text) == ["line 1: There are no settings here. `kbfleet init` writes a fleet file."]


def test_only_the_first_hundred_problems_are_shown():
    with pytest.raises(FleetFileError, match="has 300 problems, of which the first 100") as refusal:
        load(fleet_text("".join(f"key{number}: 1\n" for number in range(300))))
    assert len(refusal.value.problems) == 100


@pytest.mark.parametrize(
    "sections",
    [
        {"proxmox": f"{{{URL}, token: kb@pve!apply={SECRET}}}"},
        {"proxmox": f"{{{URL}, token_file: kb@pve!apply={SECRET}}}"},
        {"proxmox": f"{{{URL}, token_file: {SECRET}}}"},
        {"proxmox": f"{{{URL}, token_secret: {SECRET[:8]}}}"},
        {"proxmox": f"{{{URL}, Password: {SECRET[:8]}}}"},
        {"proxmox": f"{{{URL}, {SECRET}}}"},
        {"proxmox": f"{{{URL}}}  # kb@pve!apply={SECRET}"},
        {"proxmox": f"{{{URL}, token: 'kb@pve!apply={SECRET}}}"},
        {"proxmox": f"{{url: https://root:{SECRET[:8]}@pve}}"},
        {"name": SECRET},
        {"defaults": f"{{vars: {{header: PVEAPIToken=kb@pve!apply={SECRET}}}}}"},
        {"backup": f"{{repository: 'rest:https://kb:{SECRET[:8]}@nas/', password_file: /p}}"},
        {"ssh": f"\n  operators:\n    a: |\n      -----BEGIN OPENSSH PRIVATE KEY-----\n      {SECRET[:8]}"},
    ],
)
def test_a_secret_is_refused_and_never_repeated(sections):
    said = "\n".join(problems(fleet_text(**sections)))
    assert "does not belong in this file" in said
    assert SECRET[:8] not in said


def test_a_uuid_is_fair_in_prose_and_in_vars():
    fleet = load(
        fleet_text(defaults=f"{{vars: {{token: {SECRET}}}}}", workspaces=f"{{w: {{description: {SECRET}}}}}")
    )
    assert fleet.defaults.vars["token"] == fleet.workspaces["w"].description == SECRET


_SLIPS = ["", *"\t\n :-#&*[]{},\"'|>?!\u00a0\x1bé", ": ", "- ", "<<: ", "null", "\n  ", "[]", "{}", "\n---\n"]


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(_SLIPS)), min_size=1, max_size=4)
)
def test_a_damaged_file_loads_or_is_refused_with_lines(slips):
    text = EXAMPLE.read_text("utf-8")
    for place, length, slip in slips:
        start = int(place * len(text))
        text = text[:start] + slip + text[start + length :]
    try:
        assert load(text).nodes
    except FleetFileError as error:
        assert error.problems
        for problem in map(str, error.problems):
            assert 1 <= int(problem.removeprefix("line ").partition(":")[0]) <= text.count("\n") + 1
            assert problem.isprintable()
