"""The state as files in the cluster filesystem, where none may have more than 1 MiB."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from kbfleet.domain.paths import state_folder
from kbfleet.domain.state import STATE_VERSION, Archive, SpareRecord, State, WorkspaceRecord
from kbfleet.domain.state_summary import Summary
from kbfleet.errors import KbfleetError
from kbwire import __version__
from kbwire.release import UNSAID, is_later

HEAD = "fleet.json"
TEXT, EARLIER = "file/", "earlier-files"
WORKSPACES, ARCHIVES, SPARES = "workspaces/", "archives/", "spares/"
_PART = 1 << 16  # characters of the fleet file: an edit rewrites only the parts that it changes
_APART = {"fleet_file", "earlier_files", "workspaces", "archives", "spares"}
_ARCHIVES, _SPARES = TypeAdapter(list[Archive]), TypeAdapter(dict[str, SpareRecord])
_SUMMARY = TypeAdapter(Summary)


@dataclass(frozen=True)
class StateScope:
    """Which part of the state is read."""

    workspaces: frozenset[str] | None = None  # with their archives; None for all
    to_plan: bool = True  # also the fleet file, and the workspaces that are unsettled

    @classmethod
    def records_of(cls, *workspaces: str) -> "StateScope":
        return cls(frozenset(workspaces), to_plan=False)

    def widened(self, *workspaces: str) -> "StateScope":
        return (
            self if self.workspaces is None else replace(self, workspaces=self.workspaces.union(workspaces))
        )

    @property
    def paths(self) -> list[str]:
        names = sorted(
            name for name in self.workspaces or () if re.fullmatch(r"[\w-]{1,100}", name, re.ASCII)
        )
        records = (f"{folder}{name}.json" for name in names for folder in (WORKSPACES, ARCHIVES))
        return [HEAD, SPARES, *records, *((TEXT, EARLIER) if self.to_plan else ())]

    @property
    def large_folders(self) -> list[str]:
        # A vault that is being archived is then seen in one of the two at least.
        return [WORKSPACES, ARCHIVES] if self.workspaces is None else []


WHOLE = StateScope()


def files_of(state: State) -> dict[str, str]:
    """Return the text of each file that holds a part of this state, by its path."""
    head = state.model_dump(exclude=_APART) | {"summary": asdict(state.unread + state.summary())}
    files = {HEAD: json.dumps(head, separators=(",", ":"))}
    for number, start in enumerate(range(0, len(state.fleet_file), _PART)):
        files[f"{TEXT}{number:03}"] = state.fleet_file[start : start + _PART]
    if state.earlier_files:
        files[EARLIER] = "\n".join(state.earlier_files)
    archives: dict[str, list[Archive]] = {}
    for archive in state.archives:
        archives.setdefault(archive.workspace, []).append(archive)
    spares: dict[str, dict[str, SpareRecord]] = {}
    for name, spare in state.spares.items():
        spares.setdefault(spare.node, {})[name] = spare
    return (
        files
        | {f"{WORKSPACES}{name}.json": record.model_dump_json() for name, record in state.workspaces.items()}
        | {f"{ARCHIVES}{name}.json": _ARCHIVES.dump_json(own).decode() for name, own in archives.items()}
        | {f"{SPARES}{node}.json": _SPARES.dump_json(own).decode() for node, own in spares.items()}
    )


def state_in(commit: str, files: Mapping[str, str], scope: StateScope, fleet: str) -> State:
    """Put together the files that were read for a scope."""

    @contextmanager
    def reading(path: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise KbfleetError(
                f"{state_folder(fleet)}/{path} is damaged or missing.",
                "Put it back from a backup of /etc/pve.",
            ) from error

    if not commit and HEAD not in files:
        return State()
    with reading(HEAD):
        head = json.loads(files[HEAD])
        refuse_later_release(head, f"{state_folder(fleet)}/{HEAD}")
        state, summary = State.model_validate(head), _SUMMARY.validate_python(head["summary"])
    for path, text in sorted(files.items()):
        with reading(path):
            if path.startswith(TEXT):
                state.fleet_file += text
            elif path == EARLIER:
                state.earlier_files = text.split()
            elif match := re.fullmatch(rf"{WORKSPACES}(.+)\.json", path):
                state.workspaces[match[1]] = WorkspaceRecord.model_validate_json(text)
            elif re.fullmatch(rf"{ARCHIVES}.+\.json", path):
                state.archives += _ARCHIVES.validate_json(text)
            elif re.fullmatch(rf"{SPARES}.+\.json", path):
                state.spares |= _SPARES.validate_json(text)
    state.archives.sort(key=lambda archive: archive.archived)
    if scope.workspaces is not None:
        state.unread = summary - state.summary()
    return state


def refuse_later_release(data: Mapping[str, Any], place: str) -> None:
    """Raise if a later kbfleet wrote this. We would install older software, and drop keys unknown to us."""
    if is_later(release := str(data.get("release", UNSAID)), __version__):
        raise KbfleetError(
            f"The fleet was last changed by kbfleet {release}, and this is kbfleet {__version__}.",
            f"Upgrade kbfleet on this computer to {release} or later.",
        )
    if data.get("version") not in range(1, STATE_VERSION + 1):
        raise KbfleetError(
            f"{place} has format {data.get('version')}, and this kbfleet reads up to {STATE_VERSION}.",
            "Upgrade kbfleet.",
        )
