"""Which values count as a literal key, and that none is ever shown."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.config.diff import shown_edit
from kbfleet.config.edit import merge, remove_agent
from tests.support.fleet_text import fleet_text, load, public_key

RANDOM = "q8Zr2LmX0vT5bK9wYc3NhD7e"
KEY = "sk-ant-" + RANDOM
LOOKUP = "{{ lookup('env', 'MODEL_KEY') }}"


def places(text):
    problems = [str(problem) for problem in load(text).literal_keys]
    assert not any(RANDOM in problem for problem in problems)
    return [problem.partition("keep: ")[2].partition(". Give")[0].rpartition(": ")[2] for problem in problems]


def with_vars(variables):
    return fleet_text(defaults=json.dumps({"vars": variables}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("anything", KEY),
        ("header", f"Bearer {KEY}"),
        ("headers", ["Accept: */*", f"x-api-key: {KEY}"]),
        ("fallback", f"{{{{ lookup('env', 'A') | default('{KEY}') }}}}"),
        ("forge_token", RANDOM),
        ("forge_token", f"{{{{ lookup('env', 'A', default='{RANDOM}') }}}}"),
        ("model_key", RANDOM),
        ("apiKey", RANDOM),
        ("AWS_SECRET_ACCESS_KEY", "wJa8rXUtnF3MI/K7MD9NG/bPxRfiCY2q8Zr2LmX0"),
        ("api_key", "3f2b8c1e-7a4d-4e9b-a6c5-0d1e2f3a4b5c"),
        ("db_password", "x7#Lq9!vR2$mZ"),
        ("environment", ["LANG=C", f"FORGE_TOKEN={RANDOM}"]),
        ("database", f"postgres://app:{RANDOM}@db.internal/app"),
    ],
)
def test_a_key_is_found_by_its_shape_or_its_name(name, value):
    assert places(with_vars({name: value})) == [f"defaults.vars.{name}"]


def test_lookups_templates_and_ordinary_values_raise_no_alarm():
    harmless = {
        "api_key": LOOKUP,
        "forge_token": "{{lookup('community.hashi_vault.vault_kv2_get','ci/9f8e7d6c5b4a')['token']}}",
        "db_password": "{{ vault_db_password_2026 }}",
        "database": "postgres://app:{{ db_password }}@db.internal/app",
        "cache": "redis://app:{{lookup('env','REDIS_PASSWORD')}}@cache.internal",
        "environment": ["TOKEN={{ forge_token }}", "API_KEY=$MODEL_KEY", "PASSWORD=${DB_PASSWORD_V2}"],
        "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8",
        "checksum": "sha256:" + "9f86d081884c7d65" * 4,
        "public_key": RANDOM,
        "wireguard_peer_key": RANDOM,
        "recaptcha_site_key": RANDOM,
        "deploy_key": public_key(2),
        "docker_key": "9DC858229FC7DD38854AE2D88D81803C0EBFCD88",
        "cache_key": "node-modules-9fceb02d0ae598e95dc9",
        "key": "/etc/ssl/private/site-2026.key",
        "private_key": "files/id_ed25519_build2026",
        "bucket_key": "backups/2026/customer-eu1-production",
        "tls_secret": "wildcard-k8s-production-2026-eu1a",
        "client_secret": "op://ci/4fj2k9x7q1/credential",
        "secret": "arn:aws:secretsmanager:eu-west-1:123456789012:secret:ci-a1B2c3",
        "token_id": "3f2b8c1e-7a4d-4e9b-a6c5-0d1e2f3a4b5c",
        "token_file": "~/.config/forge/9fceb02d0ae5",
        "max_token": 200000000000,
        "openai_api_key": "YOUR_API_KEY_GOES_HERE_2026",
        "test_password": "changeme",
        "user_password": f"$6$rounds=5000$salt${RANDOM}",
        "update_password": "on_create",
        "bypass": RANDOM,
        "greeting": "Le mot de passe est dans le coffre, clé n° 4.",
    }
    assert places(with_vars(harmless)) == []


def test_a_key_is_found_wherever_the_nodes_would_get_it():
    text = fleet_text(
        f"# old: {KEY}a\n# forge_token: b{RANDOM[::-1]}\nworkspaces: {{acme: {{description: {KEY}c}}}}\n",
        defaults=f"{{program: {{command: K={KEY}d ./run}}, vars: {{owners: {{{KEY}e: ada}}}}}}",
        services=f"{{openai: {{url: 'https://a.org/{KEY}f'}}}}",
    )
    found = places(text)
    named = {"defaults.program.command", "services.openai.url", "workspaces.acme.description"}
    assert (set(found) > named, len(found)) == (True, 6)


@given(st.text(max_size=40), st.text(max_size=80))
def test_no_value_breaks_the_search_or_the_diff(name, value):
    before = fleet_text("workspaces: {web: {agents: {a: {}}}}\n")
    after = merge(before, ("workspaces", "web", "agents", "a", "vars"), {"x": {name: f"{value} {KEY}"}})
    assert RANDOM not in "".join(shown_edit(before, after, "fleet.yml"))


@pytest.mark.parametrize(
    "agent",
    [
        f" {{vars: {{x: 1, db_password: hunter2, api_key: {KEY}}}}}  # was {KEY}b",
        f" {{vars: {{x: 1, db_password: &p 'hunter2''s', copy: *p, run: TOKEN={RANDOM} go}}}}",
        f"\n        vars:\n          x: 1\n          password: |\n            hunter2\n            {RANDOM}",
    ],
)
def test_a_diff_shows_the_change_and_no_secret(agent):
    before = fleet_text(f"workspaces:\n  web:\n    agents:\n      b:\n      a:{agent}\n")
    changed = merge(before, ("workspaces", "web", "agents", "a", "vars"), {"x": 3, "pin_secret": "hunter22"})
    for after in (changed, remove_agent(before, "web", "a")):
        shown = "\n".join(shown_edit(before, after, "fleet.yml"))
        assert ("x: 1" in shown, "[hidden]" in shown) == (True, True)
        assert ("hunter2" in shown, RANDOM in shown) == (False, False)


def test_a_diff_shows_that_one_key_replaces_another_and_shows_a_lookup():
    before = with_vars({"api_key": KEY})
    assert len(shown_edit(before, with_vars({"api_key": KEY + "b"}), "fleet.yml")) == 5
    assert LOOKUP in shown_edit(before, with_vars({"api_key": LOOKUP}), "fleet.yml")[-1]
