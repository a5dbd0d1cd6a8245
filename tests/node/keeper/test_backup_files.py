"""What `vault backup` does with whatever is at its target, and what `restore --from` takes."""

import bz2
import gzip
import io
import lzma
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard
from typer.testing import CliRunner

from kbfleet.cli import vault
from kbfleet.cli.vault import history, transfer
from kbfleet.errors import KbfleetError, UsageError
from kbwire.keeper import backup_format


@pytest.fixture
def back_up(site, tmp_path, monkeypatch):
    site.write("a.md", "été")
    (tmp_path / "here/nas").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(transfer, "open_fleet", lambda _file: site)
    return lambda *words: CliRunner().invoke(vault.app, ["backup", "lab", *words], catch_exceptions=False)


def is_backup(content):
    return "notes/a.md" in backup_format.verify(io.BytesIO(content))["sha256"]


@pytest.mark.parametrize("target", ["nas/lab.tar", "link.tar"])
def test_a_file_is_replaced_only_on_request_and_a_link_stays(back_up, target):
    file, link = Path("nas/lab.tar"), Path("link.tar")
    file.write_text("the only copy")
    link.symlink_to(file)
    with pytest.raises(UsageError, match="exists already") as refusal:
        back_up(target)
    assert ("--overwrite" in refusal.value.hint, file.read_text()) == (True, "the only copy")
    back_up(target, "--overwrite")
    assert (link.is_symlink(), is_backup(file.read_bytes()), file.stat().st_mode & 0o777) == (
        True,
        True,
        0o600,
    )
    assert os.listdir("nas") == ["lab.tar"]


def test_a_link_to_a_file_that_is_still_to_be_made_is_followed(back_up):
    Path("link.tar").symlink_to("nas/new.tar")
    back_up("link.tar")
    assert is_backup(Path("nas/new.tar").read_bytes())


@pytest.mark.parametrize("target", ["new/", "new/.", "new/lab.tar", "loop", "astray", ""])
def test_what_is_no_place_for_a_file_is_refused(back_up, target):
    Path("loop").symlink_to("loop")
    Path("astray").symlink_to("unmounted/lab.tar")
    with pytest.raises(UsageError):
        back_up(target, "--overwrite")
    assert sorted(os.listdir()) == ["astray", "loop", "nas"]


def test_a_dash_is_standard_output_which_gets_nothing_else(back_up):
    done = back_up("-")
    assert (is_backup(done.stdout_bytes), done.stdout_bytes[-1:], os.listdir()) == (True, b"\0", ["nas"])
    with pytest.raises(UsageError, match="--json"):
        back_up("-", "--json")


def test_a_backup_goes_through_a_pipe_and_comes_back_through_one(site, back_up):
    os.mkfifo(pipe := Path("pipe").absolute())
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_bytes)
        back_up("pipe")
        pool.submit(pipe.write_bytes, read.result())
        assert site.vaults.restore_backup("lab", pipe, replace=True).notes == 1
    assert pipe.is_fifo()


@pytest.mark.parametrize("words", [["b.tar.gz"], ["B.TGZ"], ["b", "--gzip"], ["nas", "--gzip"]])
def test_a_backup_is_gzipped_by_its_name_or_on_request(site, back_up, words):
    back_up(*words)
    (file,) = Path().glob("nas/lab-*.tar.gz" if words[0] == "nas" else words[0])
    assert is_backup(gzip.decompress(file.read_bytes()))
    assert site.vaults.restore_backup("lab", file, replace=True).notes == 1


@pytest.mark.parametrize("packing", [[], ["--gzip"]])
def test_standard_output_comes_back_through_standard_input(site, back_up, monkeypatch, packing):
    sent = back_up("-", *packing).stdout_bytes
    assert sent.startswith(b"\x1f\x8b") == bool(packing)
    site.write("a.md", "hiver")
    monkeypatch.setattr(history, "open_fleet", lambda _file: site)
    words = ["restore", "lab", "--from", "-", "--replace", "--yes"]
    assert CliRunner().invoke(vault.app, words, input=sent, catch_exceptions=False).exit_code == 0
    assert (site.root / "a.md").read_text() == "été"


def test_a_gzip_in_several_parts_is_read_from_a_pipe(site, back_up):
    plain = back_up("-").stdout_bytes
    os.mkfifo(pipe := Path("pipe").absolute())
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, gzip.compress(plain[:700]) + gzip.compress(plain[700:]))
        assert site.vaults.restore_backup("lab", pipe, replace=True).notes == 1


def test_what_cannot_be_unpacked_gets_its_real_reason_and_changes_nothing(site, back_up):
    plain = back_up("-").stdout_bytes
    packed = gzip.compress(plain)
    site.write("a.md", "hiver")
    for content, reason in (
        (packed[:-20], "damaged gzip"),
        (packed[:-8] + bytes(8), "damaged gzip"),
        (packed[:10] + b"\xff" * 50, "damaged gzip"),
        (gzip.compress(b"a letter"), "not a whole kbfleet backup"),
        (gzip.compress(packed), "gzip -dc"),
        (bz2.compress(plain), "bzip2 -dc"),
        (lzma.compress(plain), "xz -dc"),
        (zstandard.compress(plain), "zstd -dc"),
    ):
        Path("b").write_bytes(content)
        with pytest.raises(UsageError, match=reason):
            site.vaults.restore_backup("lab", Path("b"), replace=True)
    assert (site.root / "a.md").read_text() == "hiver"


@pytest.mark.parametrize("with_gzip", [False, True])
def test_a_reader_that_left_is_not_told_of_a_whole_backup(back_up, monkeypatch, with_gzip):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        with pytest.raises(KbfleetError, match="no whole copy"):
            transfer.backup("lab", "-", gzip=with_gzip)
