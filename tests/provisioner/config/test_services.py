"""Services, programs and domains in a fleet file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.config.service_values import check_domain
from tests.support.fleet_text import fleet_text, load, problems


def workspace(settings, **sections):
    return fleet_text(f"workspaces:\n  acme: {{agents: [bob], {settings}}}\n", **sections)


def test_defaults_come_from_the_fleet_then_from_the_workspace():
    fleet = "{program: Claude Code, packages: git, vars: {a: 1, b: 1}, cores: 4, sudo: yes}"
    config = load(workspace("defaults: {program: none, packages: [JQ, git], vars: {b: 2}}", defaults=fleet))
    bob = config.agent("acme", "bob")
    assert (config.defaults.installed_program, bob.installed_program) == ("claude-code", "")
    assert (bob.packages, bob.vars, bob.cores, bob.sudo) == (("git", "jq"), {"a": 1, "b": 2}, 4, True)


def test_a_service_takes_what_it_leaves_out_from_its_api():
    config = load(
        workspace("services: 'Anthropic'", services="{router: {api: openai, url: https://r.example/api/}}")
    )
    assert config.workspaces["acme"].services == ("anthropic",)
    router = config.upstream("router")
    assert (router.url, router.header) == ("https://r.example/api", "Authorization: Bearer {secret}")


def test_a_service_can_have_no_key_and_headers_of_its_own():
    settings = "api: openai, url: http://m, header: None, pass_headers: X-A, set_headers: {X-Version: 2.10}"
    local = load(workspace("services: local", services=f"{{local: {{{settings}}}}}")).upstream("local")
    assert (local.header, local.pass_headers, local.set_headers) == ("", ("x-a",), {"x-version": "2.10"})


@pytest.mark.parametrize(
    ("egress", "domains"),
    [
        ("PyPI.org.", ("pypi.org",)),
        ("'pypi.org, 192.0.2.1'", ("pypi.org",)),
        ("[1password.com, '*.Société.fr', 192.0.2.0/24]", ("1password.com", "*.xn--socit-esab.fr")),
        ("[pypi.org, Internet]", ()),
        ("none", ()),
    ],
)
def test_domains_are_read_as_people_type_them(egress, domains):
    assert load(workspace(f"egress: {egress}")).workspaces["acme"].domains == domains


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (workspace("egress: [https://pypi.org/simple]"), "Write the name alone"),
        (workspace("egress: ['pypi.org:8443']"), "Write the name alone"),
        (workspace("egress: ['*.com']"), "is not a destination"),
        (workspace("egress: ['a.*.org']"), "is not a destination"),
        (workspace("egress: [*.example.org]"), "quotes"),
        (workspace("services: [antropic]"), "Did you mean anthropic?"),
        (workspace("defaults: {program: claude}"), "Did you mean claude-code?"),
        (workspace("defaults: {packages: ['git; reboot -f']}"), "not the name of a Debian package"),
        (workspace("budget: {tokens: 5}"), "tokens_per_day"),
        (fleet_text(template="{egress: [deb.debian.org]}"), "no proxy"),
        (fleet_text(services="[forge]"), "needs url, header, paths"),
        (fleet_text(services="{openai: {key: hunter22}}"), "kbfleet secret set openai"),
        (
            fleet_text(services="{openai: {header: 'Authorization: Bearer hunter22'}}"),
            "with {secret} for the key",
        ),
        (fleet_text(services="{openai: {url: https://r.example/v1/chat/completions}}"), "without /chat/"),
        (fleet_text(services="{openai: {set_headers: {X-Api-Key: hunter22}}}"), "kbfleet secret set"),
        (fleet_text(services="{openai: {pass_headers: [Cookie]}}"), "carries a credential"),
        (fleet_text(services="{openai: {pass_headers: [Accept-Encoding]}}"), "sets Accept-Encoding itself"),
        (fleet_text(services="{openai: {set_headers: {X-Team: équipe}}}"), "one line of ASCII"),
        (fleet_text(services="{openai: {ca_file: /dev/null}}"), "No certificate can be read"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_gets_one_message_with_its_cure(text, advice):
    (message,) = problems(text)
    assert (advice in message, "hunter22" in message) == (True, False), message


@given(st.text("ab1é.*-_ \n#$|(\\", max_size=12))
def test_a_domain_that_passes_holds_nothing_that_squid_would_act_on(text):
    try:
        name = check_domain(text + ".org")
    except ValueError:
        return
    assert set(name.removeprefix("*.")) <= set("abcdefghijklmnopqrstuvwxyz0123456789._-")
    assert check_domain(name) == name
