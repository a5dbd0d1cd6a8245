import json

import pytest

from tests.support.memory import PROJECT, backdate, configure, run_tidy
from tests.support.vault import RawClient

PATH = "projects/apollo.md"
HOT = "---\ntemperature: hot\n{}\n---\ntext\n"


def resume(vault, project="apollo", **arguments):
    return vault.call("resume_project", project=project, **arguments)


def test_one_call_over_mcp_gives_all_that_is_needed(vault):
    vault.put(
        {
            PATH: PROJECT,
            "todo/apollo.md": "- [ ] renew the key\n- [x] buy milk\n```\n- [ ] code\n```\n",
            "fixes/old.md": "[[projects/apollo]]",
            "fixes/new.md": "[[apollo]]",
            "skills/ship.md": HOT.format("tags: [déploiement]"),
            "skills/css.md": HOT.format("tags: [design]"),
            "skills/deploy-cold.md": "text",
            "agents/ops.md": HOT.format("domaine: déploiement"),
        }
    )
    for path in vault.snapshot():
        backdate(vault, path, {PATH: 2, "fixes/new.md": 1}.get(path, 3))
    with RawClient(vault.environment()) as client:
        text, is_error = client.call("resume_project", project="apollo", scope="Déployer")
        tools = client.request("tools/list", {})["tools"]
    assert not is_error
    for wanted in ("v1 is live", "make deploy", "renew the key", "fixes/new", "skills/ship", "agents/ops"):
        assert wanted in text
    for unwanted in (
        "three tiers",
        "kickoff",
        "milk",
        "code",
        "fixes/old",
        "css",
        "cold",
        "Warning",
        "scope?",
    ):
        assert unwanted not in text
    assert len(json.dumps(tools, separators=(",", ":"))) < 6000


@pytest.mark.parametrize("name", ["ete", "ÉTÉ", "[[🚀 Été]]", "projects/🚀 été.md", "Summer launch"])
def test_a_project_is_found_by_any_spelling(vault, name):
    vault.put(
        {"Projets/🚀 Été.md": "# Summer launch\n## État courant\nprêt\n", "a-faire/ete.md": "- [ ] a\n"}
    )
    facts = resume(vault, name).data
    assert (facts["state"], facts["todos"]) == ("prêt", ["- [ ] a"])


def test_it_asks_for_a_scope_and_names_the_projects_there_are(vault):
    assert "What is the scope" in resume(vault.put({PATH: PROJECT})).text
    missing = resume(vault, "zeus")
    assert (missing.is_error, "Projects: apollo." in missing.text) == (False, True)


def test_stable_profiles_are_named_only_when_no_active_one_fits(vault):
    vault.put({PATH: PROJECT, "agents/dba.md": "#postgres"})
    assert "(stable: on request)\n- agents/dba.md" in resume(vault, scope="postgres").text
    vault.put({"agents/sre.md": HOT.format("domain: postgres")})
    assert resume(vault, scope="postgres").data["profiles"] == ["agents/sre.md"]


def test_a_free_form_project_gives_its_text_but_never_architecture_or_history(vault):
    vault.put({PATH: "Going well.\n### Architecture\ntiers\n#### More\nlayers\n# History\nkickoff\n"})
    answer = resume(vault)
    assert answer.data["state"] == "Going well."
    assert "no current state" in answer.data["warnings"][0]


def test_the_states_age_survives_other_edits_and_upkeep(vault):
    configure(vault, project_max_lines=11).put({PATH: PROJECT.replace("live\n", "live\n- [x] shipped\n")})
    backdate(vault, PATH, 20)
    vault.write(PATH, "make test", mode="append", section="Operations")
    assert run_tidy(vault).changes
    assert "looks out of date: it is 20 days old" in resume(vault).text
    vault.write(PATH, "v2 is live", mode="replace", section="hot")
    assert resume(vault).data["warnings"] == []


def test_a_date_in_the_state_is_believed_when_nothing_else_is_known(vault):
    vault.put({PATH: "## État courant\nMis à jour le 03/02/2020\n", ".kb/memory.json": '{"version": 1, "ma'})
    assert "looks out of date" in resume(vault).text


@pytest.mark.parametrize("line", ["a line of text\n" * 700, "x" * 50_000 + "\n"], ids=["lines", "one line"])
def test_a_huge_project_fits_one_result_with_every_part(vault, line):
    project = PROJECT.replace("live\n", f"live\n{line}").replace("deploy\n", f"deploy\n{line}") + line
    vault.put({PATH: project, "todo/apollo.md": f"- [ ] {'task ' * 60}\n" * 500})
    backdate(vault, PATH, 30)
    vault.put({f"skills/{'n' * 200}{n}.md": HOT.format("tags: [apollo]") for n in range(20)})
    text = resume(vault, scope="apollo").text
    assert len(text) <= 7000
    assert "cut to fit" not in text
    for wanted in ("v1 is live", "make deploy", "- [ ] task", "## Hot notes", 'read_note, section "warm"'):
        assert wanted in text


def test_an_archived_project_is_found_last_and_said_to_be_archived(vault):
    vault.put({"projets/archives/Apollo.md": PROJECT, "todo/archive/apollo.md": "- old"})
    answer = resume(vault)
    assert (answer.data["path"], answer.data["todos"]) == ("projets/archives/Apollo.md", [])
    assert "This project is archived" in answer.text
    assert resume(vault.put({"projets/moon.md": "# Apollo\n"})).data["path"] == "projets/moon.md"


def test_a_quiet_project_offers_the_notes_of_the_scope(vault):
    vault.put(
        {
            "projects/billing.md": "## Current state\nLive.\n\n## How to run\nmake deploy\n\n## Empty\n",
            "memories/billing-vat.md": "# VAT is rounded per line\nSee [[billing]].",
            "memories/cents.md": "In billing, rounding of VAT keeps whole cents.",
            "memories/old.md": "---\nsuperseded_by: billing-vat\n---\n[[billing]]: VAT rounding, once.",
            "memories/colours.md": "The pages of [[billing]] are blue.",
            "memories/shop.md": "The shop has its own VAT rounding, and a mailer.",
        }
    )
    answer = resume(vault, "billing", scope="VAT rounding")
    assert sorted(answer.data["notes"]) == ["memories/billing-vat.md", "memories/cents.md"]
    assert "memories/billing-vat.md — VAT is rounded per line" in answer.text
    assert resume(vault, "billing", scope="mailer").data["notes"] == ["memories/shop.md"]
    assert "No note or agent profile fits" in resume(vault, "billing", scope="walrus").text
    assert answer.data["other_sections"] == ["How to run"]
    assert "## Operations\nNone under that heading" in answer.text
    assert '"How to run"' in answer.text
