import random

import pytest

from kbfleet.vaults.sync.similarity import find_folder_renames, find_renames
from kbvault.store.git import blob_id


def renames_between(gone, new):
    def blobs(notes):
        return {path: blob_id(text.encode()) for path, text in notes.items()}

    def reader(notes):
        return lambda paths: [notes[path].encode() for path in paths]

    return find_renames(blobs(gone), blobs(new), reader(gone), reader(new))


@pytest.mark.parametrize("seed", range(40))
def test_renames_are_found_among_deletions_and_new_notes(seed):
    chance = random.Random(seed)

    def line():
        return " ".join(f"été{chance.randrange(200)}" for _ in range(chance.randint(4, 9)))

    def note():
        return ["# Fix", "## Symptom", *(line() for _ in range(chance.randint(5, 12)))]

    gone = {f"old/{number}.md": note() for number in range(chance.randint(1, 25))}
    new = {f"new/other {number}.md": note() for number in range(chance.randint(0, 15))}
    truth = {old: f"new/{chance.random()}.md" for old in gone if chance.random() < 0.6}
    for old, path in truth.items():
        new[path] = list(gone[old])
        at = chance.randrange(len(new[path]))
        new[path][at : at + chance.randint(0, 1)] = [line()] * chance.randint(0, 1)
    mark, newline = chance.choice([("", "\n"), ("\ufeff", "\r\n")])
    before = {path: "\n".join(lines) for path, lines in gone.items()}
    after = {path: mark + newline.join(lines) for path, lines in new.items()}
    assert renames_between(before, after) == truth


def test_equal_notes_are_told_apart_by_their_paths():
    gone = {"a/x/README.md": "", "a/y/README.md": "", "a/y/todo.md": ""}
    new = {"b/y/README.md": "", "c/x/README.md": "", "b/a/todo.md": ""}
    assert list(renames_between(gone, new).items()) == [
        ("a/x/README.md", "c/x/README.md"),
        ("a/y/README.md", "b/y/README.md"),
        ("a/y/todo.md", "b/a/todo.md"),
    ]


@pytest.mark.parametrize(
    ("renames", "unmoved", "folders"),
    [
        ({"a/x.md": "b/x.md", "a/s/y.md": "b/s/y.md"}, [], {"a": "b"}),
        ({"a/s/y.md": "a/t/y.md"}, [], {"a/s": "a/t"}),
        ({"a/x.md": "old/a/x.md"}, ["old/y.md"], {"a": "old/a"}),
        ({"a/x.md": "b/x.md"}, ["a/y.md"], {}),
        ({"a/x.md": "b/x.md"}, ["b/y.md"], {}),
        ({"a/x.md": "b/x.md", "a/y.md": "c/y.md"}, [], {}),
    ],
)
def test_a_folder_is_renamed_when_its_notes_go_to_one_new_folder(renames, unmoved, folders):
    assert find_folder_renames(renames, [*renames, *unmoved], [*renames.values(), *unmoved]) == folders
