import json
import os
import re
import signal
import subprocess
import sys
import time
from datetime import timedelta
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from kbfleet.cli import task, vault
from kbfleet.cli.vault import history, people, quarantine, transfer
from kbfleet.errors import KeeperError, UsageError
from kbfleet.vaults.keeper_client import result_of
from kbfleet.vaults.times import to_epoch, to_point
from kbnode.keeper.sandbox.control.history import HistoryOperations
from kbnode.keeper.sandbox.control.operations import Operations
from kbwire.codec import encode_request
from kbwire.keeper.messages import Body, GetStatus, Log, Prune
from kbwire.release import greeting
from tests.support.keeper import ask, socket_folder, wait_until, workspace_data

SCRIPT = "<img src=x onerror=alert(1)><script>alert(2)</script>"
KB_KEEPER = [sys.executable, "-m", "kbnode", "keeper"]


@pytest.fixture
def run(site, monkeypatch):
    for module in (task, history, people, quarantine, transfer):
        monkeypatch.setattr(module, "open_fleet", lambda _file: site)

    def run(*arguments, app=vault.app, status=0, **options):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
        assert done.exit_code == status, done.output
        return done.stdout

    return run


@pytest.fixture
def used(site):
    site.write("issues/open.md", f"[[Missing]] [[{SCRIPT[:28]}]] ![[photo.png]] [[#Self]] [[workspace]]")
    site.write("problemes/réglé.md", "text")
    site.write("issues/points-at-its-fix.md", "[[cure]]")
    site.write("fixes/cure.md", "For [[Réglé]].")
    searches = [("search", {"query": query}) for query in ("Déploiement", "deploiement", SCRIPT)]
    site.spool("beta", 1, "start", *searches, ("search", {"query": "cure", "hits": 1}))
    site.spool("beta", 1, ("read", {"path": "fixes/cure.md"}), ("read", {"path": "fixes/cure.md"}))
    site.spool("alpha", 2, ("read", {"path": "issues/open.md"}))
    return site


def test_the_report_finds_gaps_and_handovers(used):
    report = used.vaults.report("lab")
    assert [(search.query, search.times) for search in report.failed_searches] == [
        ("Déploiement", 2),
        (SCRIPT, 1),
    ]
    assert [(note.path, note.reads) for note in report.notes_by_reads][::3] == [
        ("fixes/cure.md", 2),
        ("problemes/réglé.md", 0),
    ]
    assert [(h.path, h.writer, h.reader, h.reads) for h in report.handovers] == [
        ("fixes/cure.md", "alpha", "beta", 2)
    ]
    assert report.issues_without_fix == ("issues/open.md",)
    assert [link.target for link in report.broken_links] == ["Missing", SCRIPT[:28]]
    for agent, totals in {"alpha": (0, 1, 4), "beta": (4, 2, 0)}.items():
        days = [(day.searches, day.reads, day.writes) for day in report.activity if day.agent == agent]
        assert tuple(map(sum, zip(*days, strict=True))) == totals


def test_the_page_keeps_text_as_text_and_loads_nothing(used, run, tmp_path):
    assert "Searches with no close match" in run("report", "lab", "--html", tmp_path / "page.html")
    tags, attributes, texts = set(), set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, found: (tags.add(tag), attributes.update(dict(found)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert SCRIPT in texts
    assert "rect" in tags
    assert not tags & {"script", "img", "link", "a"}
    assert not attributes & {"src", "href", "onerror"}


def test_a_revert_that_keeps_changes_with_no_author_is_not_complete(site, run):
    site.write("a.md", "one\n")
    with (site.root / "a.md").open("a") as note:
        note.write("from a shell\n")
    revert = ("revert", "lab", "--agent", "beta", "--since", "1h")
    assert "Not complete: kept 1 change with no author" in run(*revert, status=1)
    assert json.loads(run(*revert, "--json", "--dry-run", status=1))["complete"] is False
    assert not site.vaults.revert("lab", agent="beta", since="1h").complete
    assert json.loads(run(*revert, "--json", "--include-unknown"))["complete"] is True
    assert site.notes() == {"a.md": b"one\n"}


def test_a_prune_shows_its_cut_off_and_takes_no_ambiguous_one(site, run):
    assert "before 2020-03-16 10:30:00" in run("prune", "lab", "--before", "2020-03-16 10:30", "--yes")
    answer = json.loads(run("prune", "lab", "--before", "2020-03-16 10:30Z", "--yes", "--json"))
    assert answer["before"] == 1584354600
    for typed in ("1M", "6 M", " 3M ago"):
        with pytest.raises(UsageError, match="months or minutes"):
            run("prune", "lab", "--before", typed, "--yes")


def test_a_restore_names_the_version_that_a_full_history_made(site, run):
    site.write("a.md", "one\n")
    site.keeper.recorder.cap = 1
    site.write("a.md", "two\n")
    version = re.search(r"--at (\w+)", run("restore", "lab", "--at", "now"))[1]
    run("restore", "lab", "a.md", "--at", version)
    assert site.notes() == {"a.md": b"two\n"}


def test_the_commands_tell_a_whole_story(site, run, tmp_path):
    site.write("a.md", "one\n")
    site.write("a.md", "one\n\x1b[2Jtwo\n", agent="beta")
    site.write("\x1b]0;x\x07\n.sh", "x")
    assert run("log", "lab").splitlines()[1].split()[3:] == ["beta", "proven", "changed", "a.md"]
    assert "+\\x1b[2Jtwo\n" in run("diff", "lab", "a.md")
    assert "\\x1b]0;x\\x07\\n.sh" in run("quarantine", "lab")
    preview = run("revert", "lab", "--agent", "beta", "--since", "1h", "--dry-run")
    assert "dry run" in preview
    assert "\n-\\x1b[2Jtwo\n" in preview
    assert json.loads(run("revert", "lab", "--agent", "beta", "--since", "1h", "--json"))["written"] == [
        "a.md"
    ]
    assert "1 note, with their history" in run("backup", "lab", tmp_path)
    (site.root / "a.md").unlink()
    assert "1 note restored" in run("restore", "lab", "--deleted")
    assert "1 version" in run("purge", "lab", "--text", "--yes", input="\ufeff\x1b[2Jtwo\r\n")
    assert "1 note" in run("restore", "lab", "--from", next(tmp_path.glob("lab-*.tar")), "--replace", "--yes")
    assert run("start", "lab", "alpha", "Title", "--id", "job-1", app=task.app) == "job-1\n"
    assert json.loads(run("finish", "lab", "job-1", "--json", app=task.app))["outcome"] == "done"
    with pytest.raises(UsageError, match="Say what to restore"):
        run("restore", "lab")


def test_a_diff_that_git_cannot_make_is_an_error(site):
    site.write("a.md", "one\n")
    site.keeper.history.git.environment["GIT_EXTERNAL_DIFF"] = "false"
    with pytest.raises(KeeperError, match="git diff failed"):
        site.vaults.diff("lab")


def test_a_diff_that_is_cut_short_is_an_error(site, monkeypatch):
    monkeypatch.setattr(Operations, "perform", lambda _, request, exchange: exchange.reply(request, Body(10)))
    with pytest.raises(KeeperError, match="did not arrive whole"):
        site.vaults.diff("lab")


def test_only_a_missing_argument_is_a_bad_request(site, monkeypatch):
    with pytest.raises(UsageError, match="lacks 'before'"):
        ask(Prune(0), greeting() + b"{}\n")
    monkeypatch.setattr(HistoryOperations, "log", lambda _, _request: {}["inner"])
    with pytest.raises(KeeperError, match="keeper failed: KeyError"):
        site.vaults.log("lab")


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90s", 90), ("10m", 600), (" 2 Hours ago ", 7200), ("1w", 604800), ("now", 0)]
)
def test_how_long_ago(typed, seconds):
    before = to_epoch(timedelta(seconds=seconds))
    assert before <= to_point(typed) <= time.time() - seconds


@pytest.mark.parametrize("typed", ["2026-03-16T10:30Z", "2026-03-16 10:30:00 UTC", "2026-03-16 11:30+01:00"])
def test_absolute_times(typed):
    assert to_point(typed) == 1773657000


@pytest.mark.parametrize("typed", ["", "5", "-5m", "10ms", "1 month", "1mo", "2026-13-01", "999999999w"])
def test_what_is_no_time(typed):
    with pytest.raises(UsageError):
        to_point(typed)


def test_the_process_serves_until_told_to_stop_and_commits_on_its_way_out(tmp_path):
    (tmp_path / "lab.json").write_text(json.dumps(workspace_data(tmp_path)))

    def call(request):
        command = [*KB_KEEPER, "call", "lab", request.operation]
        return result_of(
            request, subprocess.run(command, input=encode_request(request), capture_output=True).stdout
        )

    with socket_folder():
        with pytest.raises(KeeperError, match="is not running"):
            call(GetStatus())
        with subprocess.Popen([*KB_KEEPER, "run", "lab", "--config", tmp_path / "lab.json"]) as keeper:
            try:
                wait_until((tmp_path / "state/status.json").exists)
                assert call(Log()) == []
                (tmp_path / "vault/last.md").write_text("text")
            finally:
                keeper.send_signal(signal.SIGTERM)
    assert keeper.returncode == os.EX_OK
    status = json.loads((tmp_path / "state/status.json").read_text())
    assert (status["version"], status["running"], status["notes"]) == (1, False, 1)
