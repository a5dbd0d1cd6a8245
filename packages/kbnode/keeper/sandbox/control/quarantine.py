"""The operations on the quarantine."""

from dataclasses import dataclass

from kbnode.keeper.sandbox.control.editor import Editing
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.guard.quarantine import Quarantine
from kbnode.keeper.sandbox.history.commits import operator_author
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbvault.paths import layout
from kbvault.store import policy
from kbwire.errors import Refused
from kbwire.keeper.messages import PutBack, QuarantinedItem, ReadQuarantined, ReleaseQuarantined


@dataclass
class QuarantineOperations:
    tracked: TrackedNotes
    guard: Guard
    editing: Editing
    quarantine: Quarantine

    def items(self) -> list[QuarantinedItem]:
        self.guard.catch_up()
        self.quarantine.store_held()
        return self.quarantine.items()

    def read(self, request: ReadQuarantined) -> tuple[QuarantinedItem, bytes]:
        return self.quarantine.find(request.id)

    def release(self, request: ReleaseQuarantined) -> PutBack:
        item, content = self.quarantine.find(request.id)
        if item.kind != "file" or item.truncated:
            raise Refused(
                "Only a whole plain file can go back into the vault.", "Fetch this item with --save."
            )
        path = request.path or item.path
        folder = path.rpartition("/")[0]
        if layout.is_platform(path) or not path.isprintable() or (folder and policy.folder_problem(folder)):
            raise Refused(f"No file can be released to {path!r}.", "Choose another path with --as.")
        with self.editing.as_author(operator_author("Release"), insist=True) as editor:
            current = editor.read(path)
            if current is not None and not request.replace:
                raise Refused(f"{path} exists.", "Choose another path with --as, or pass --replace.")
            if current and current != content and not self.tracked.is_recorded(path, current):
                raise Refused(
                    f"The history lacks the present text of {path}, which would be lost for good.",
                    "Choose another path with --as. `kbfleet status` says whether the history is full.",
                )
            if problem := policy.change_problem(path, content, self.tracked.last_version(path)):
                self.tracked.release(path, content)
            editor.put(path, content)
        self.quarantine.delete(item.id)
        return PutBack(path, problem)
