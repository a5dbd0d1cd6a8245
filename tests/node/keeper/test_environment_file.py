"""restic's variables, read as a shell or systemd reads them."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbnode.keeper.root.environment_file import read_variables
from kbvault.errors import OperationFailed


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("restic") / "variables"

    def read(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_variables(str(file))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A=ab#cd\nB=#x\nC=a==\nD=", {"A": "ab#cd", "B": "#x", "C": "a==", "D": ""}),
        ("\ufeffA=été\r\nB='x'\r\n", {"A": "été", "B": "x"}),
        ("# A=it's\n; B=2\n\nset -a\nexport C\n", {}),
        ("export A=1 B=2  # it's C=3", {"A": "1", "B": "2"}),
        ("A=$HOME`id`;x", {"A": "$HOME`id`;x"}),
        ('A="x\\$y\\n"\nB=x\\\ny', {"A": "x$y\\n", "B": "xy"}),
        ("A = two  words \nB = 'x '", {"A": "two  words", "B": "x "}),
        ("A=it's\nB=it's", {"A": "it's", "B": "it's"}),
    ],
)
def test_a_line_has_its_usual_meaning(read, text, expected):
    assert read(text) == expected


def run_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=4).map("".join)


_PART = st.one_of(
    run_of(*"aé#=/+", "\\ ", "\\'", "\\$", "\\\\", "\\\n"),
    run_of(*'a #"$\\=').map("'{}'".format),
    run_of(*"a #'", '\\"', "\\$", "\\\\", "\\n", "\\\n").map('"{}"'.format),
)


@settings(max_examples=200)
@given(st.lists(_PART, max_size=3).map("".join), st.sampled_from(["", " ", " # it's", " B=1"]))
def test_a_word_is_what_the_shell_makes_of_it(read, word, after):
    text = f"A={word}{after}\nC='two\nlines'\n"
    shell = subprocess.run(["sh", "-c", f'{text}printf %s "$A"'], capture_output=True, check=True)
    assert (read(text)["A"], read(text)["C"]) == (shell.stdout.decode(), "two\nlines")


@pytest.mark.parametrize("line", ["B='s3cret", 'B="s3cret', "MY-KEY=s3cret", "=s3cret"])
def test_a_bad_line_is_named_and_not_shown(read, line):
    with pytest.raises(OperationFailed, match="line 2") as refusal:
        read(f"A=1\n{line}\n")
    assert "s3cret" not in str(refusal.value)


def test_a_file_that_cannot_be_used_says_why(read, tmp_path):
    with pytest.raises(OperationFailed, match="not UTF-8"):
        read("A=1", "utf-16")
    with pytest.raises(OperationFailed, match="No such file"):
        read_variables(str(tmp_path / "missing"))
