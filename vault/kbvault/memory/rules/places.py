"""What a note is for, going by its path."""

from kbvault.paths import layout
from kbvault.store.files import split
from kbvault.text.normalize import label_key


def is_project(path: str) -> bool:
    return layout.kind_of(path) == "projects" and path.count("/") == 1


def is_todo(path: str) -> bool:
    return layout.kind_of(path) == "todo" and not layout.in_archive_folder(path)


def is_profile(path: str) -> bool:
    return layout.kind_of(path) == "agents" and label_key(stem(path)) not in ("index", "readme")


def are_companions(path: str, other: str) -> bool:
    """Check whether two notes are a project and its todo note, which share a name."""
    return {layout.kind_of(path), layout.kind_of(other)} == {"projects", "todo"}


def is_archived(path: str, pinned: str | None) -> bool:
    return pinned == "archived" or (not pinned and layout.in_archive_folder(path))


def stem(path: str) -> str:
    return split(path)[1][:-3]
