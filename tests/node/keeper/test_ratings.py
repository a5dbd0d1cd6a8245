"""For whom a rating counts, and for which note, where a keeper has the history."""

import time

import pytest

from kbnode.keeper.sandbox.history import retention
from kbnode.keeper.sandbox.publish import rating_ledger
from kbvault.markdown.ratings import Standing
from kbvault.store import raters
from kbwire.keeper import backup_format
from kbwire.keeper.messages import Prune, Purge
from tests.support.keeper import ask, running_keeper
from tests.support.vault import ScratchVault

ALPHAS, BETAS = "feedback/ratings/alpha-2026-01.md", "feedback/ratings/beta-2026-01.md"
BETA_OBJECTS = Standing(failed=1, objection='beta: "No"')


def line(name, outcome, comment="", target="fixes/a", date="2026-01-01 00:00"):
    return f"- {date} · {name} · {outcome} · [[{target}]]{comment and ' · '}{comment}\n"


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.setattr(raters, "_CACHE_SECONDS", 0)
    vault = ScratchVault(tmp_path)
    yield vault
    vault.library.close()


@pytest.fixture
def standing(reader):
    def read(path="fixes/a.md"):
        return Standing(**reader.call("read_note", path=path).data["ratings"])._replace(last_worked="")

    return read


@pytest.fixture
def rated(site):
    site.write("fixes/a.md", "A cure.")
    site.write(BETAS, line("beta", "failed", "No"), "beta")
    return site


def test_lines_in_other_names_are_one_voice_their_writer_s(site, standing):
    site.write("fixes/a.md", "A cure.")
    forged = line("nobody", "failed") + line("beta", "failed", "Wipes the disk", date="2099-01-01 00:00")
    site.write(ALPHAS, forged, "alpha")
    site.write(BETAS, line("beta", "worked"), "beta")
    assert standing() == Standing(1, 1, 0, 'alpha: "Wipes the disk"')
    site.write(ALPHAS, line("alpha", "worked", date="2001-01-01") + forged, "alpha")
    assert standing() == Standing(worked=2)


def test_a_line_added_to_another_s_note_stays_its_writer_s(rated, standing):
    text = line("beta", "failed", "No") + line("beta", "worked", date="2099-01-01")
    rated.write(BETAS, text, "alpha")
    rated.write(BETAS, text + line("beta", "worked", target="other"), "beta")
    assert standing() == BETA_OBJECTS._replace(worked=1)


def test_a_line_with_no_author_or_not_yet_recorded_counts_for_no_one(rated, standing):
    with rated.keeper.guard.lock:
        with (rated.root / BETAS).open("a") as in_place:
            in_place.write(line("beta", "worked", date="2026-01-02 00:00"))
        assert standing() == BETA_OBJECTS
    rated.keeper.guard.catch_up()
    assert (rated.authors(BETAS)[-1][1], standing()) == ("unknown", BETA_OBJECTS)


def test_copying_or_reordering_another_s_lines_changes_nothing(rated, standing):
    old, new = line("beta", "failed", "No"), line("beta", "worked")
    rated.write(BETAS, old + new, "beta")
    rated.write(BETAS, (new + old).replace("\n", "\r\n"), "alpha")
    rated.write(ALPHAS, old, "alpha")
    assert standing() == Standing(worked=1)


def test_a_line_written_ahead_of_its_true_author_takes_no_voice_away(site, standing):
    site.write("fixes/a.md", "A cure.")
    site.write(ALPHAS, line("beta", "worked"), "alpha")
    site.write(BETAS, line("beta", "worked"), "beta")
    assert standing() == Standing(worked=2)


@pytest.mark.parametrize("text", ["A cure.", "A cure, with its links mended."])
def test_a_rating_follows_a_move_by_someone_else(rated, standing, text):
    for old, new in ("ab", "bc"):
        rated.write(f"fixes/{new}.md", text + new * (text != "A cure."), "alpha")
        (rated.root / f"fixes/{old}.md").unlink()
        rated.write(BETAS, line("beta", "failed", "No", f"fixes/{new}"), "alpha")
    (rated.root / "feedback").rename(rated.root / "retours")
    rated.keeper.guard.catch_up()
    assert standing("fixes/c.md") == BETA_OBJECTS


def test_a_rating_cannot_be_turned_on_another_note(rated, standing):
    rated.write("fixes/b.md", "Another.")
    rated.write(BETAS, line("beta", "failed", "No", "fixes/b"), "alpha")
    assert standing("fixes/b.md") == Standing()
    rated.vaults.restore("lab", BETAS, at=rated.vaults.log("lab", BETAS)[1].id)
    assert standing() == BETA_OBJECTS


def test_a_new_note_has_no_ratings_and_a_restored_one_has_its_own(rated, standing):
    version = rated.keeper.history.head()
    (rated.root / "fixes/a.md").unlink()
    rated.keeper.guard.catch_up()
    rated.write("fixes/a.md", "Nothing in common.")
    assert standing() == Standing()
    rated.write(ALPHAS, line("alpha", "worked"))
    assert standing() == Standing(worked=1)
    rated.vaults.restore("lab", "fixes/a.md", at=version)
    assert standing() == BETA_OBJECTS


def test_an_agent_sees_its_own_rating_at_once(rated, reader):
    with rated.keeper.guard.lock:
        assert reader.call("rate_note", path="a", outcome="worked").data["ratings"]["worked"] == 1


def test_stored_and_imported_ratings_count_and_no_restart_or_trim_changes_a_verdict(
    tmp_path, reader, standing
):
    reader.put({"fixes/a.md": "A cure.", BETAS: line("beta", "failed", "No") + line("zoé", "worked")})
    (tmp_path / "old/feedback/ratings").mkdir(parents=True)
    (tmp_path / "old/feedback/ratings/eve.md").write_text(line("eve", "worked"))
    expected = BETA_OBJECTS._replace(worked=3)
    with running_keeper(tmp_path) as site:
        site.vaults.import_folder("lab", tmp_path / "old")
        site.write(ALPHAS, line("x", "failed") + line("beta", "worked", date="2099-01-01"))
        with (site.root / BETAS).open("a") as in_place:
            in_place.write(line("y", "failed"))
        site.keeper.guard.catch_up()
        assert standing() == expected
    with running_keeper(tmp_path) as site:
        assert standing() == expected
        assert retention.forget_before(site.keeper.history, int(time.time()) + 60)
        site.write("fixes/b.md", "News.")
        assert standing() == expected


def test_a_flood_of_lines_silences_no_one_else_and_is_put_down_to_no_one_else(rated, standing, monkeypatch):
    monkeypatch.setattr(rating_ledger, "MOST_LINES_OF_AN_AUTHOR", 3)
    text = line("beta", "failed", "No") + "".join(line("beta", "worked", str(number)) for number in range(9))
    rated.write(BETAS, text, "alpha")
    rated.write(BETAS, text + "\n", "beta")
    assert standing() == BETA_OBJECTS._replace(worked=1)


def test_the_report_names_the_true_author_of_a_rating(site):
    site.write("fixes/a.md", "A cure.")
    lines = [f"- 2099-01-01 · {name} · failed · [[a]] · No\n" for name in ("beta", "gamma")]
    site.write("feedback/ratings/beta-2026-01.md", "".join(lines), "alpha")
    [note] = site.vaults.report("lab").disputed_notes
    assert (note.failed, note.objection) == (1, 'alpha: "No"')


def prune(site):
    assert ask(Prune(int(time.time()) + 60), workspace=site.name)


def forge(site, comment=""):
    """Alpha and someone unknown each say, in another's name, that the fix worked."""
    site.write(ALPHAS, line("gamma", "worked", comment) + line("delta", "worked", comment), "alpha")
    with (site.root / BETAS).open("a") as in_place:
        in_place.write(line("beta", "worked", comment, date="2026-01-02 00:00"))
    site.keeper.guard.catch_up()


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_backup_carries_the_verdicts_to_a_later_keeper(tmp_path, standing, is_pruned):
    with running_keeper(tmp_path / "old") as old:
        old.write("fixes/a.md", "A cure.")
        old.write(BETAS, line("beta", "failed", "No"), "beta")
        forge(old)
        if is_pruned:
            prune(old)
        backup = old.vaults.backup("lab", tmp_path / "lab.tar")
        verdicts = raters.read(old.keeper.vault)
    (tmp_path / "vault/.kb").mkdir(parents=True, exist_ok=True)
    (tmp_path / "vault" / raters.FILE).write_bytes(raters.encode(raters.Verdicts(int(time.time()) + 60, [])))
    with running_keeper(tmp_path) as new:
        new.vaults.restore_backup("lab", backup.file)
        assert standing() == BETA_OBJECTS._replace(worked=1)
    with running_keeper(tmp_path) as new:
        restored = raters.read(new.keeper.vault)
        assert (restored.since, set(restored.voices)) == (verdicts.since, set(verdicts.voices))


def test_a_line_that_a_backup_s_history_lacks_counts_for_no_one(rated, standing, tmp_path, monkeypatch):
    with monkeypatch.context() as full_history:
        full_history.setattr(rated.keeper.tracked, "record", lambda *_: None)
        forge(rated)
        backup = rated.vaults.backup("lab", tmp_path / "lab.tar")
        (rated.root / ALPHAS).unlink()
        rated.put(BETAS, line("beta", "failed", "No"), "beta")
    rated.vaults.restore_backup("lab", backup.file, replace=True)
    assert (ALPHAS in rated.notes(), standing()) == (True, BETA_OBJECTS)


def test_the_verdicts_make_no_backup_differ_or_seem_to_hold_work(tmp_path):
    def manifest(site):
        with site.vaults.backup("lab", tmp_path / "lab.tar", overwrite=True).file.open("rb") as file:
            return backup_format.verify(file)

    with running_keeper(tmp_path) as site:
        assert backup_format.is_empty(manifest(site))
        site.write(BETAS, line("beta", "failed", "No"), "beta")
        forge(site)
        prune(site)
        before = manifest(site)
    with running_keeper(tmp_path) as site:
        assert backup_format.work_in(manifest(site)) == backup_format.work_in(before)


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("text", ["hunter22", "2026-01-02 00:00 · beta · worked · [[fixes/a]] · Use"])
def test_a_purge_within_a_line_changes_no_verdict(tmp_path, standing, is_pruned, text):
    with running_keeper(tmp_path) as site:
        site.write("fixes/a.md", "A cure.")
        site.write(BETAS, line("beta", "failed", "No hunter22") + line("beta", "failed", "No"), "beta")
        forge(site, "Use hunter22")
        if is_pruned:
            prune(site)
        assert ask(Purge(text=text, path="")).notes
        assert standing() == BETA_OBJECTS._replace(worked=1)
    with running_keeper(tmp_path):
        assert standing() == BETA_OBJECTS._replace(worked=1)
