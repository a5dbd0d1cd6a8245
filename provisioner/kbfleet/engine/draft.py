"""What a change is planned from: the fleet file with its edit, and the part of the state that it concerns."""

from dataclasses import dataclass, replace

from kbfleet.ansible.variables import read_digests
from kbfleet.changes import Change
from kbfleet.config.agent_key import SPARES
from kbfleet.config.file import read_fleet_text
from kbfleet.domain.digests import Digests
from kbfleet.domain.state import State
from kbfleet.domain.state_layout import WHOLE, StateScope
from kbfleet.engine.claims import workspace_locks
from kbfleet.engine.cluster_state import ClusterState, ReachableNodes
from kbfleet.engine.revisions import FleetFile, revised


@dataclass(frozen=True)
class Draft:
    """The file stands in for the records that are not read. Where it cannot, all of them are."""

    change: Change
    reach: ReachableNodes
    on_disk: FleetFile
    before: FleetFile
    file: FleetFile
    digests: Digests

    @classmethod
    def read(cls, cluster: ClusterState, known: FleetFile, change: Change) -> "Draft":
        scope = WHOLE
        if change.request.is_narrow:
            scope = StateScope(frozenset(workspace_locks(known.config, State(), change.request.only)))
        draft = cls._of(cluster.read(scope), known, change)
        return draft if draft._is_enough(draft.file) else draft._following(cluster.read())

    def read_again(self, cluster: ClusterState) -> "Draft":
        """Catch up with what others have changed since the fleet was observed for this draft."""
        draft = self._following(cluster.read_again(self.reach))
        # The old file too: the VMs of a workspace that was made since are in nobody's sums otherwise.
        is_enough = draft._is_enough(draft.file) and draft._is_enough(self.file)
        return draft if is_enough else draft._following(cluster.read())

    @classmethod
    def _of(cls, reach: ReachableNodes, known: FleetFile, change: Change) -> "Draft":
        """Read the file after the state: a change writes them in the other order, so it is never behind."""
        on_disk = known.with_text(read_fleet_text(known.path))
        before = on_disk.caught_up(reach.state) if change.request.only == SPARES else on_disk
        file = revised(before, reach.state, change)
        return cls(change, reach, on_disk, before, file, read_digests(file.config))

    def _following(self, reach: ReachableNodes) -> "Draft":
        is_same = reach.state.fleet_file == self.reach.state.fleet_file
        if is_same and read_fleet_text(self.on_disk.path) == self.on_disk.text:
            return replace(self, reach=reach)
        return self._of(reach, self.on_disk, self.change)

    def _is_enough(self, file: FleetFile) -> bool:
        read = self.reach.scope.workspaces
        return read is None or file.accounts_for(self.reach.state, read)
