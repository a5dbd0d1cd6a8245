"""Agents, a person, upkeep and an operator at random work on one real keeper, with a count of every line.

Each line holds a token of its own. A step returns the tokens that it was entitled to remove, going by what
its actor was shown, and any other token that is then in no note was lost.
"""

import os
import random
import re
import stat
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

from kbfleet.vaults.sync import Address, LocalFolder, Remote, sync
from kbnode.keeper.sandbox.daemon import Keeper
from kbnode.keeper.sandbox.publish import memory
from kbvault.store.settings import MemorySettings, VaultSettings
from kbvault.tools.seen import SeenNotes
from kbvault.tools.session import Session
from tests.support.keeper import UIDS, ask, running_keeper
from tests.support.vault import ScratchVault

TOKEN = re.compile(r"tok\d+k")
MOVED_TO = re.compile(r"moved to (\S+\.md)")
SECTIONS = {
    "projects/apollo.md": ["Current state", "Operations", "Architecture"],
    "todo/apollo.md": ["Server", "Client"],
    "fixes/nfs.md": ["Cause", "Fix"],
    "skills/git.md": ["Cause", "Fix"],
}
SETTINGS = VaultSettings(memory=MemorySettings(project_max_lines=10, history_max_lines=8)).to_dict()


def tokens_in(*texts):
    return {token for text in texts for token in TOKEN.findall(text)}


def notes_in(root, pattern="[!._]*/**/*.md"):
    return {str(path.relative_to(root)): path.read_text() for path in sorted(root.glob(pattern))}


class View(NamedTuple):
    """What a read gave."""

    section: str
    text: str
    version: str


class Agent(Session):
    """One MCP session. Its records wait for the model, which hands them to the keeper after each call."""

    def __init__(self, name, server):
        super().__init__()
        self.name, self.server = name, server
        self.records = []
        self.views = {}
        self.known_tokens = set()
        self.offered = None  # the version that the last refusal gave

    def record(self, event, **details):
        self.records.append((event, details))


class LocalRemote(Remote):
    """Reaches the keeper's socket and its repository without SSH."""

    def __init__(self, site, state):
        super().__init__(Address(site.name, "pve.test"), state)
        self._workspace = site.name
        self.git.run("config", f"url.file://{site.state}/history.git.insteadOf", "pve.test:vault")

    def call(self, request):
        return ask(request, person="alice", workspace=self._workspace)


class Model:
    def __init__(self, site, servers, laptop, clock, seed):
        self.log = [f"seed {seed}"]
        self.counts = Counter()
        self.acting = None  # the agent whose call is under way
        self._site, self._laptop, self._clock = site, laptop, clock
        self._random = random.Random(seed)
        self._numbers, self._session_ids = count(1), count(1)
        self._upkeep = site.keeper.new_memory_job()
        self._agents = [Agent(name, servers[name]) for name in ("alpha", "alpha", "beta")]
        self._authors = defaultdict(set)
        self._owed = set()  # acknowledged, and not removed since
        self._unsent, self._removed_by_person = set(), set()

    def run(self, steps):
        for path in SECTIONS:
            self._check(self._create(self._random.choice(self._agents), path))
        self._check(self._sync())
        weights = {
            self._read: 6,
            self._append: 6,
            self._replace: 6,
            self._edit: 3,
            self._set_tags: 3,
            self._search: 1,
            self._restart: 1,
            self._move: 1,
            self._delete: 0.7,
            self._create: 1,
        }
        others = {self._edit_on_laptop: 4, self._sync: 1.5, self._tidy: 1.5, self._revert: 0.7}
        weights |= others
        for step in self._random.choices(list(weights), list(weights.values()), k=steps):
            self._check(step() if step in others else step(self._random.choice(self._agents)))
        self._check(self._sync())

    def _check(self, may_remove):
        self._site.keeper.guard.catch_up()
        present = tokens_in(*self._notes().values())
        lost = self._owed - present - (may_remove or set())
        assert not lost, "\n".join([f"Lost {sorted(lost)} in the last of these steps:", *self.log])
        self._owed = present

    def _notes(self):
        return notes_in(self._site.root)

    def _pick(self, notes):
        """Mostly the first notes, so that writers meet."""
        paths = sorted(path for path in notes if "/archive/" not in path) or list(SECTIONS)
        return self._random.choices(paths, [3 if path in SECTIONS else 1 for path in paths])[0]

    def _new_token(self):
        return f"tok{next(self._numbers)}k"

    def _new_line(self):
        return f"- {self._random.choice(['', '[ ] ', '[ ] ', '[x] '])}{self._new_token()}\n"

    def _new_path(self):
        return f"{self._random.choice(['fixes', 'skills'])}/note{next(self._numbers)}.md"

    def _section_of(self, path):
        return self._random.choice(["", *re.findall(r"(?m)^## (.+)", self._notes().get(path, ""))])

    def _call(self, agent, tool, **arguments):
        site, before = self._site, self._notes()
        # The keeper looks only once the call's records are in, as it does when it is given its usual time.
        with site.keeper.guard.lock:
            self.acting, agent.server.session = agent.name, agent
            answer = agent.server.call(tool, **arguments)
            self.acting = None
            site.spool(agent.name, next(self._session_ids), "start", *agent.records, "end")
        agent.records = []
        who = f"session {self._agents.index(agent)} ({agent.name})"
        self.log.append(f"{who}: {tool} {arguments} -> {answer.text!r}")
        self.counts[arguments.get("mode", tool), answer.outcome] += 1
        assert not answer.is_error, "\n".join(self.log)
        agent.known_tokens |= tokens_in(answer.text)
        agent.offered = None
        if answer.outcome != "done":
            agent.offered = answer.data.get("version")
            assert self._notes() == before, "\n".join(self.log)
            if (moved := MOVED_TO.search(answer.text)) and arguments["path"] in agent.views:
                agent.views[moved[1]] = agent.views.pop(arguments["path"])
            return None
        written = tokens_in(arguments.get("content", ""))
        for token in written - tokens_in(before.get(arguments.get("path"), "")):
            self._authors[token].add(agent.name)
        agent.known_tokens |= written
        self._owed |= written
        return answer

    def _create(self, agent, path=None):
        path = path or self._random.choice(list(SECTIONS))
        text = "\n".join(f"## {name}\n{self._new_line()}{self._new_line()}" for name in SECTIONS[path])
        text = f"---\ntags: [{self._new_token()}]\n---\n{text}"
        if answer := self._call(agent, "write_note", path=path, mode="create", content=text):
            agent.views[path] = View("all", text, answer.data["version"])

    def _read(self, agent):
        path = self._pick(self._notes())
        section = self._random.choice(["all", self._section_of(path), self._section_of(path)])
        # Reading from the middle of a line could show half of a token.
        middle = self._notes().get(path, "").find("\n", 30) + 1 if section == "all" else 0
        offset = self._random.choice([0, middle])
        if answer := self._call(agent, "read_note", path=path, section=section, offset=offset):
            agent.views[path] = View(section, answer.data["content"], answer.data["version"])

    def _append(self, agent):
        path = self._pick(self._notes())
        section, line = self._section_of(path), self._new_line()
        answer = self._call(agent, "write_note", path=path, mode="append", section=section, content=line)
        if answer and path not in agent.views:
            agent.views[path] = View(section, line, answer.data["version"])

    def _replace(self, agent):
        """From memory, however old or partial, or with none."""
        path, view = self._remembered(agent)
        section = self._random.choice([view.section.replace("all", ""), self._section_of(path)])
        lines = view.text.partition("## History")[0].splitlines(keepends=True)
        kept = [
            line
            for line in lines
            if (line.startswith("- ") and self._random.random() < 0.8)
            or (line.startswith("## ") and not section)
        ]
        arguments = {"path": path, "mode": "replace", "section": section, "content": "".join(kept)}
        arguments["content"] += self._new_line()
        return self._insist(agent, "write_note", view, arguments)

    def _set_tags(self, agent):
        path, view = self._remembered(agent)
        known = sorted(tokens_in(*re.findall(r"(?m)^tags: .*", view.text)))
        tags = self._random.choice(
            ["null", *(f"[{', '.join([*some, self._new_token()])}]" for some in (known, []))]
        )
        arguments = {"path": path, "mode": "properties", "content": f"tags: {tags}"}
        return self._insist(agent, "write_note", view, arguments)

    def _search(self, agent):
        """What it is shown as the best fix is then its memory of that note."""
        answer = self._call(agent, "search_notes", query="cause", folder="fixes")
        if fix := answer.data.get("best_fix"):
            agent.views[fix["path"]] = View("", fix["content"] + "\n", "")
            self.counts["best fix", "shown"] += 1

    def _restart(self, agent):
        """The service forgets what the session has seen. The agent keeps its texts and its versions."""
        agent.seen = SeenNotes()
        self.log.append(f"session {self._agents.index(agent)}: its service restarts")

    def _remembered(self, agent):
        """A note and the agent's last view of it, which is empty if it never had one."""
        path = self._pick(self._random.choice([agent.views, agent.views, self._notes()]))
        return path, agent.views.get(path, View("", "", ""))

    def _insist(self, agent, tool, view, arguments):
        """Make a call that drops text, and perhaps again once a refusal has shown something."""
        may_remove, version = set(agent.known_tokens), self._random.choice(["", view.version])
        if self._call(agent, tool, **arguments, expected_version=version) or self._random.random() < 0.5:
            return may_remove
        may_remove, version = set(agent.known_tokens), ""
        if agent.offered and self._random.random() < 0.5:  # as a shell does, with a new session each time
            self._restart(agent)
            version = agent.offered
        was_offered = agent.offered
        self._call(agent, tool, **arguments, expected_version=version)
        assert not (was_offered and agent.offered), "\n".join(["Refused twice for unseen text:", *self.log])
        return may_remove

    def _edit(self, agent):
        path = self._pick(agent.views)
        view = agent.views.get(path, View("", "", ""))
        if not (lines := re.findall(r"(?m)^- .*tok\d+k\n", view.text)):
            return None
        old = self._random.choice(lines)
        new = old.replace("[ ]", "[x]") if "[ ]" in old else self._random.choice(["", self._new_line()])
        version = self._random.choice(["", "", view.version])
        self._call(
            agent, "write_note", path=path, mode="edit", old_text=old, content=new, expected_version=version
        )
        return tokens_in(old) - tokens_in(new)

    def _move(self, agent):
        old, new = self._pick(self._notes()), self._new_path()
        if self._call(agent, "move_note", path=old, new_path=new) and old in agent.views:
            agent.views[new] = agent.views.pop(old)

    def _delete(self, agent):
        path, view = self._remembered(agent)
        return self._insist(agent, "delete_note", view, {"path": path})

    def _edit_on_laptop(self):
        notes = notes_in(self._laptop)
        if (path := self._pick(notes)) not in notes:
            return
        file, lines = self._laptop / path, notes[path].splitlines(keepends=True)
        action = self._random.choices(["append", "insert", "remove", "rename", "delete"], [4, 3, 3, 1, 0.5])[
            0
        ]
        at = len(lines) if action == "append" else self._random.randint(0, len(lines))
        if action == "rename":
            file = file.rename(self._laptop / self._new_path())
        elif action == "delete":
            file.unlink()
            self._removed_by_person |= tokens_in(*lines)
        elif action == "remove":
            self._removed_by_person |= tokens_in(*lines[at : at + 1])
            file.write_text("".join(lines[:at] + lines[at + 1 :]))
        else:
            line = self._new_line()
            self._unsent |= tokens_in(line)
            file.write_text("".join([*lines[:at], line, *lines[at:]]))
        now = file.read_text() if file.exists() else None
        self.log.append(f"person: {action} in {path} -> {file.relative_to(self._laptop)} {now!r}")

    def _sync(self):
        with LocalFolder(self._laptop) as folder:
            folder.address = Address(self._site.name, "pve.test")
            result = sync(folder, LocalRemote(self._site, folder.state))
        self.log.append(f"person: sync -> { ({key: value for key, value in vars(result).items() if value}) }")
        self.counts["sync", "sent"] += len(result.sent)
        self.counts["sync", "reconciled"] += len(result.merged) + len(result.conflicts)
        assert not result.skipped, "\n".join(self.log)
        self._owed |= self._unsent
        self._unsent = set()
        return self._removed_by_person

    def _tidy(self):
        before = self._notes()
        self._site.spool("beta", next(self._session_ids), "start", "end")
        for _ in range(2):
            self._site.keeper.guard.catch_up()
            self._upkeep.turn()
            self._clock.ahead += 5
        changed = {path: text for path, text in self._notes().items() if before.get(path) != text}
        self.log.append(f"upkeep -> {changed}")
        self.counts["upkeep", "changed"] += len(changed)

    def _revert(self):
        name = self._random.choice(list(UIDS))
        outcome = self._site.vaults.revert(self._site.name, agent=name, since="1d")
        self.log.append(f"operator: revert {name} -> {outcome}")
        self.counts["revert", "changed"] += len(outcome.written) + len(outcome.removed)
        return {token for token, authors in self._authors.items() if name in authors}


@contextmanager
def running_model(folder, seed):
    """The keeper's upkeep takes its turns when the model says, on a clock that the model moves."""

    def stamp_owner(descriptor):
        """In place of `fsync`, the last call on a new file: an NFS server gives it the writing VM's uid."""
        is_agents = model and model.acting and threading.current_thread() is threading.main_thread()
        if is_agents and stat.S_ISREG(os.fstat(descriptor).st_mode):
            site.give(descriptor, model.acting)

    model = None
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead, thread_time=lambda: 0)
    with ExitStack() as stack:
        stack.enter_context(mock.patch("os.fsync", stamp_owner))
        stack.enter_context(mock.patch.object(Keeper, "memory", SimpleNamespace(turn=lambda: None)))
        stack.enter_context(mock.patch.multiple(memory, time=clock, _CLAIM_SECONDS=3600))
        site = stack.enter_context(running_keeper(folder, {"lock": 60}, settings=SETTINGS))
        servers = {}
        for name in UIDS:
            (folder / name).mkdir()
            (folder / name / "vault").symlink_to(site.root)
            servers[name] = ScratchVault(folder / name)
            stack.callback(servers[name].library.close)
        model = Model(site, servers, folder / "laptop", clock, seed)
        yield model
