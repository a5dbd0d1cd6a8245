"""What the keeper lists for an agent's judgement, and what the report says of errors. Model-written notes."""

import json
import time

import pytest

from kbfleet.vaults.report import TaskUse, build_report
from kbfleet.vaults.report_page import render_page
from kbvault.markdown.content_rules import runnable_code
from kbvault.markdown.note import parse_note
from kbvault.markdown.ratings import Standing, rating_line
from kbvault.markdown.resolve import Resolver
from kbvault.memory.editions import edition_of
from kbvault.memory.review import Review
from kbvault.store.settings import VaultSettings
from kbvault.store.spool import as_signature
from kbvault.text.signatures import signature_of
from kbwire.keeper.meetings import meetings
from kbwire.keeper.messages import AgentTask, Purge, Usage, UsageRecord
from tests.support.keeper import ask, running_keeper, wait_until
from tests.support.vault import ScratchVault

DISTUTILS, CGI = (f"ModuleNotFoundError: No module named '{name}'" for name in ("distutils", "cgi"))
PAGE = "_workspace/review.md"


def met(error, match="none", event="search", **more):
    return event, {"signature": as_signature(signature_of(error), error), "match": match, **more}


def page(site):
    site.keeper.review.catch_up()
    return (site.root / PAGE).read_text()


def section(site, number):
    return page(site).split("\n## ")[number]


def test_notes_with_one_error_are_listed_until_they_know_of_each_other(site):
    site.write("issues/d.md", f"```\n{DISTUTILS}\n```")
    site.write("fixes/shim.md", f"For [[d]]: on `{DISTUTILS}`, install setuptools.")
    site.write("issues/cgi.md", CGI)
    site.write("issues/archive/old.md", DISTUTILS)
    assert "None." in section(site, 1)
    site.write("lessons-learned/build.md", f"\ufeff\x1b[31m{DISTUTILS}\x1b[0m\r\n")
    assert section(site, 1).endswith(
        f"- “{DISTUTILS}”\n  - [[fixes/shim]]\n  - [[issues/d]]\n  - [[lessons-learned/build]]\n"
    )
    site.write("memories/pin.md", "---\nsupersedes: build\n---\nPin Python.")
    assert "None." in section(site, 1)
    site.write("issues/again.md", f"---\nduplicate_of: d\n---\n{DISTUTILS}")
    assert "None." in section(site, 1)
    wait_until(lambda: "[[_workspace/review|To review]]" in (site.root / "_workspace/index.md").read_text())


def test_a_disputed_fix_is_listed_until_it_is_edited_and_a_forged_edition_moves_no_voice(site, tmp_path):
    old, new = (edition_of("fixes/a.md", text) for text in ("A cure.", "A better cure."))
    line = rating_line("beta", time.time(), "failed", "fixes/a.md", "Wipes the disk", "en", old)
    site.write("fixes/a.md", "A cure.")
    site.write("feedback/ratings/beta.md", line, "beta")
    assert '- [[fixes/a]] — failed 1. beta: "Wipes the disk"' in section(site, 2)
    site.write("fixes/a.md", "A better cure.")
    assert "None." in section(site, 2)
    assert site.vaults.report("lab").disputed_notes == ()
    site.write("feedback/ratings/beta.md", line.replace(old, new), "alpha")
    assert [note.objection for note in site.vaults.report("lab").disputed_notes] == [
        'alpha: "Wipes the disk"'
    ]


def test_an_error_met_twice_is_listed_until_a_note_holds_it_and_the_page_holds_none(site, tmp_path):
    site.write("issues/d.md", DISTUTILS)
    site.write("issues/twin.md", DISTUTILS)
    site.spool("alpha", 1, met(CGI, event="error"))
    site.spool("alpha", 2, met(CGI), met(CGI))
    assert "None." in section(site, 3)
    site.spool("beta", 3, met(CGI, "similar"))
    assert "named cgi” — met 2 times" in section(site, 3)
    reader = ScratchVault(tmp_path)
    assert PAGE not in reader.found(CGI) + reader.found(DISTUTILS)
    assert sorted(reader.write("issues/third.md", DISTUTILS).data["same_error"]) == [
        "issues/d.md",
        "issues/twin.md",
    ]
    reader.library.close()
    site.write("lessons-learned/cgi.md", f"On `{CGI}`, use multipart.")
    assert "None." in section(site, 3)


def test_no_error_is_kept_or_shown_where_queries_are_not_recorded(tmp_path):
    for records in (True, False):
        with running_keeper(tmp_path, settings=VaultSettings(record_queries=records).to_dict()) as site:
            for session in (1, 2):
                site.spool("alpha", 2 * records + session, met(CGI if records else DISTUTILS))
            assert ("cgi" in page(site)) == records
    assert "distutils" not in (site.state / "usage.jsonl").read_text()


def test_a_purged_secret_leaves_the_page_and_the_signatures(site):
    for session in (1, 2):
        site.spool("alpha", session, met("fatal: bad passphrase 'Correct-Horse-42'"))
    assert "correct-horse" in page(site)
    ask(Purge(text="Correct-Horse-42"))
    assert "horse" not in ((site.root / PAGE).read_text() + (site.state / "usage.jsonl").read_text()).lower()


@pytest.mark.parametrize("language", ["en", "fr"])
def test_the_page_is_bounded_and_text_stays_text(language):
    review, markup = Review(), "<% tp.x %> `$= 1` ![](//h/x) [[n]] #tag <img src=x>"
    for number in range(200):
        review.see(f"issues/{markup}{'x' * 200}{number}.md", f"KeyError: 'k{'a' * (number % 20)}' {markup}")
    disputed = {f"{markup}{n}.md": Standing(failed=1, objection=f"a: {markup}\n# B" * 9) for n in range(99)}
    text = review.page(Resolver(lambda _: ()), disputed, [f"{markup} {n // 2}" for n in range(999)], language)
    note = parse_note(text)
    assert (runnable_code(text), note.links, note.tags, len(note.sections)) == ([], [], {}, 4)
    assert text.count("\n- ") == 3 * 16
    assert len(text) < 25_000


def test_a_signature_with_no_word_is_passed_over():
    review = Review()
    review.see("issues/d.md", f"```\n{DISTUTILS}\n```")
    assert "met 2 times" not in review.page(Resolver(lambda _: ()), {}, [" ", " "], "en")


def test_the_report_groups_failed_searches_by_error_and_counts_errors_met_again(site):
    site.write("issues/d.md", DISTUTILS)
    site.write("issues/cgi.md", "Denied.")
    site.write("fixes/other.md", "This is not the cure for [[cgi]].")
    site.write("lessons-learned/shim.md", "---\nfixes: d\n---\nInstall setuptools.")
    site.spool("alpha", 1, met(CGI, "similar", query="one", hits=2), met(CGI, query="two"))
    site.spool("alpha", 2, met(DISTUTILS, "same", event="error"))
    site.spool("alpha", 3, met(DISTUTILS, "same", hits=1, fix="lessons-learned/shim.md"))
    site.spool("beta", 4, met(DISTUTILS, "same", event="error"))
    report = site.vaults.report("lab")
    [failed], [again] = report.failed_searches, report.errors_met_again
    assert (failed.error, failed.times, failed.look_alikes) == (met(CGI)[1]["signature"], 2, 1)
    assert (again.fix, again.times, again.agents) == ("lessons-learned/shim.md", 2, ("alpha", "beta"))
    assert (report.searches, report.issues_without_fix) == (3, ("issues/cgi.md",))
    assert again.error in render_page(report)


def test_an_error_met_before_its_fix_was_written_is_not_met_again(site):
    site.write("issues/d.md", DISTUTILS)
    site.write("fixes/shim.md", "For [[d]].")
    earlier = {"version": 1, "time": int(time.time()) - 3600, "agent": "beta", "session": "1"}
    stored = [{**earlier, "event": "search", "query": "from an earlier release"}]
    stored.append({**earlier, "event": "error", **met(DISTUTILS, "same")[1]})
    (site.state / "usage.jsonl").write_text("".join(json.dumps(record) + "\n" for record in stored))
    report = site.vaults.report("lab")
    assert ([one.query for one in report.failed_searches], report.errors_met_again) == (
        [stored[0]["query"]],
        (),
    )


def test_a_long_session_can_meet_an_error_twice():
    uses = [UsageRecord(when, "alpha", "1", "search", signature="x") for when in (0, 60, 4000)]
    assert [use.time for use in meetings(uses)] == [0, 4000]


def test_the_share_of_tasks_that_searched_or_wrote():
    spans = {"searches": (10, 20), "waits and writes": (11, 30), "rates": (40, 50), "idle": (60, 70)}
    tasks = [AgentTask(name, "alpha", name, "done", *span) for name, span in spans.items()]
    tasks += [AgentTask("running", "alpha", "running", "running", 80)]
    events = [
        (15, "search", ""),
        (25, "write", "a.md"),
        (45, "write", "feedback/ratings/a.md"),
        (85, "search", ""),
    ]
    uses = [UsageRecord(when, "alpha", "1", event, path) for when, event, path in events]
    uses.append(UsageRecord(65, "beta", "2", "search"))
    report = build_report("lab", 0, Usage(uses, ["alpha"], True, []), [], [], tasks[::-1])
    assert report.task_use == TaskUse(tasks=4, searched=1, wrote=1, searched_or_wrote=2, share=0.5)
    assert "50%" in render_page(report)
