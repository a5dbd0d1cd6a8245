"""The file however it was saved."""

import os
import re

import pytest

from kbfleet.config.edit import set_value
from kbfleet.config.file import MAX_BYTES, read_fleet_text, write_fleet_text
from kbfleet.errors import FleetFileError
from tests.support.fleet_text import EXAMPLE, fleet_text, load

CLEAN = EXAMPLE.read_text("utf-8")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_is_read_and_written_back_as_it_was_saved(tmp_path, encoding, mark, ending):
    path = tmp_path / "fleet.yml"
    path.write_bytes((mark + CLEAN.replace("\n", ending)).encode(encoding))
    assert read_fleet_text(path) == CLEAN
    write_fleet_text(path, CLEAN + "# été\n")
    assert path.read_bytes() == (mark + (CLEAN + "# été\n").replace("\n", ending)).encode(encoding)


def test_mixed_line_endings_stay(tmp_path):
    path = tmp_path / "fleet.yml"
    path.write_bytes(b"a: 1\r\nb: 2\nc: 3\r\n")
    write_fleet_text(path, "a: 1\nnew: 0\nb: 2\nc: 3\n")
    assert path.read_bytes() == b"a: 1\r\nnew: 0\r\nb: 2\nc: 3\r\n"


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: re.sub(r"(?m)^(  )+", lambda indent: "\t" * (len(indent[0]) // 2), text),
        lambda text: re.sub(r"(?m)^ +", lambda indent: "\u00a0" * len(indent[0]), text),
        lambda text: re.sub(r"(?m)^( *\w+): ", "\\1\u202f:\u00a0", text),
        lambda text: re.sub(r"(?m)^( *\w+:| *-) ", "\\1\t", text),
        lambda text: text.replace("  # ", "\u00a0# "),
        lambda text: text.replace("\n", "\u00a0\n"),
        lambda text: text.replace("\n", " \t\n"),
        lambda text: text.replace("\n\n", "\n\t\n\t# a remark\n"),
        lambda text: f"---\n{text}...\n",
    ],
)
def test_other_spacing_reads_and_edits_the_same(retype):
    keys = ["workspaces", "website", "agents", "reviewer", "memory"]
    assert load(retype(CLEAN)) == load(CLEAN)
    assert load(set_value(retype(CLEAN), keys, "3G")) == load(set_value(CLEAN, keys, "3G"))


def test_spaces_inside_text_are_left_alone():
    words = "Note\u00a0:\u00a0«\u202fété\u202f»"
    fleet = load(
        fleet_text(
            f"workspaces:\n  a:\n    description: {words}\n"
            f"  b:\n    description: |\n      {words}\n      \tx\n"
        )
    )
    assert [each.description for each in fleet.workspaces.values()] == [words, f"{words}\n\tx\n"]


def test_a_write_keeps_the_mode_and_a_link(tmp_path):
    target, link = tmp_path / "real.yml", tmp_path / "fleet.yml"
    target.write_text("old\n")
    target.chmod(0o640)
    link.symlink_to(target.name)
    write_fleet_text(link, "new\n")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new\n", 0o640)
    assert set(tmp_path.iterdir()) == {target, link}


def test_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "fleet.yml"
    path.write_text("old\n")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(FleetFileError, match="No space left"):
        write_fleet_text(path, "new\n")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old\n")


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda path: None, "kbfleet init"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.write_bytes(b"a: 1\r\n# c\xf4t\xe9\r\n"), "line 2: This is not UTF-8 text"),
        (lambda path: path.write_bytes(b"#" * (MAX_BYTES + 1)), "limit of 2 MiB"),
    ],
)
def test_a_file_that_cannot_be_read(tmp_path, prepare, words):
    prepare(tmp_path / "fleet.yml")
    with pytest.raises(FleetFileError, match=words):
        read_fleet_text(tmp_path / "fleet.yml")
