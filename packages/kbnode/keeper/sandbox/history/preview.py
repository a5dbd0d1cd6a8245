"""A dry run: takes the writes of a restore or a revert, makes none, and shows them as a diff."""

import tempfile
from pathlib import Path

from kbnode.keeper.sandbox.history.recovery import Notes
from kbvault.store.git import Git

_MOST_BYTES = 16 * 1024 * 1024
_COST_OF_A_NOTE = 4096


class Preview:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._room = _MOST_BYTES
        self._written: dict[str, bytes | None] = {}
        self._not_shown: set[str] = set()

    def read(self, path: str) -> bytes | None:
        return self._written[path] if path in self._written else self._notes.read(path)

    def put(self, path: str, content: bytes | None) -> None:
        cost = _COST_OF_A_NOTE + len(content or b"") + len(self.read(path) or b"")
        if cost > self._room:
            self._not_shown.add(path)
        else:
            self._room -= cost
            self._written[path] = content

    def diff(self, git: Git, scratch: Path, since: "Preview | None" = None) -> str:
        """Return a unified diff from the vault, or from another preview of it, to this one."""
        too_large = self._not_shown | (since._not_shown if since else set())
        paths = {*self._written, *(since._written if since else ())} - too_large
        text = ""
        if paths:
            with tempfile.TemporaryDirectory(dir=scratch) as top:
                for side, notes in (("a", since or self._notes), ("b", self)):
                    Path(top, side).mkdir()
                    for path in paths:
                        if (content := notes.read(path)) is not None:
                            Path(top, side, path).parent.mkdir(parents=True, exist_ok=True)
                            Path(top, side, path).write_bytes(content)
                options = ("--no-index", "--no-prefix", "--no-renames", "--text")
                text = git.run("-C", top, "diff", *options, "a", "b", statuses=(0, 1)).decode(
                    errors="replace"
                )
        if too_large:
            text += f"# This diff is too long, and leaves out {len(too_large):,} of the notes.\n"
        return text
