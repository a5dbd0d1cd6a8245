"""What a note is for, going by its path."""

from kbvault.markdown.ratings import is_ratings_note
from kbvault.paths import layout
from kbvault.paths.names import is_platform_path, note_name
from kbvault.text.normalize import label_key


def is_project(path: str) -> bool:
    return layout.kind_of(path) == "projects" and path.count("/") == 1


def is_todo(path: str) -> bool:
    return layout.kind_of(path) == "todo" and not layout.in_archive_folder(path)


def is_profile(path: str) -> bool:
    return layout.kind_of(path) == "agents" and label_key(note_name(path)) not in ("index", "readme")


def is_record(path: str) -> bool:
    """Check whether a note is bookkeeping, which is never offered as something to read."""
    return is_platform_path(path) or is_ratings_note(path)


def are_companions(path: str, other: str) -> bool:
    """Check whether two notes are a project and its todo note, which share a name."""
    return {layout.kind_of(path), layout.kind_of(other)} == {"projects", "todo"}


def is_archived(path: str, pinned: str | None) -> bool:
    return pinned == "archived" or (not pinned and layout.in_archive_folder(path))
