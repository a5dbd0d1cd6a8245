"""Watching a vault's folders with inotify."""

from contextlib import suppress

from inotify_simple import Event, INotify, flags

CHANGES = (
    flags.MODIFY
    | flags.ATTRIB
    | flags.CLOSE_WRITE
    | flags.MOVED_FROM
    | flags.MOVED_TO
    | flags.CREATE
    | flags.DELETE
    | flags.DELETE_SELF
    | flags.MOVE_SELF
)


class FolderWatches(INotify):  # type: ignore[misc]  # the library has no types
    def watch(self, folder: int, mask: int = CHANGES) -> int:
        """Watch a folder by its descriptor, so that no link can be swapped in. One folder has one number."""
        return int(self.add_watch(f"/proc/self/fd/{folder}", mask))

    def forget(self, watch: int) -> None:
        with suppress(OSError):  # the kernel has dropped the watch of a folder that is gone
            self.rm_watch(watch)

    def read(self) -> list[Event]:
        """Return the waiting events, without blocking."""
        return list(super().read(timeout=0))
