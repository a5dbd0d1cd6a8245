"""The measures that every server gets, on a vault of its own."""

import shutil
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from bench.client import Client, Reply, TooSlow
from bench.contenders import PARTIAL, Contender
from bench.corpus import marker_of, name_of, path_of
from bench.report import BenchError, progress

_SENTINELS = 20  # notes spread through the vault: it counts as indexed once they are all found
_POLL_SECONDS = 0.25
_IDLE_PATIENCE = 300  # seconds
_IDLE_SHARE = 0.05  # of a core
_SEARCH_SECONDS, _FEWEST_SEARCHES = 20, 30  # a slow server gets fewer of the queries
_EDITS, _EDIT_SECONDS = 10, 10
_SPAWNS, _SPAWN_SECONDS = 5, 8


@dataclass
class Survey:
    notes: int
    indexed_after: float | None = None  # None: not within the time allowed
    gave_up_after: float = 0.0
    found_share: float = 0.0
    partial_answers: list[float] = field(default_factory=list)  # how long each took
    silent_misses: int = 0  # answers while indexing that lacked the note, and gave no warning
    searches: list[float] = field(default_factory=list)
    answered: int = 0  # searches with a hit
    megabytes: float = 0.0
    fresh: int = 0  # outside edits that the very next search showed
    edit_delays: list[float] = field(default_factory=list)
    spawns: list[float] = field(default_factory=list)


def percentile_95(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20, method="inclusive")[-1]


def succeeded(reply: Reply) -> Reply:
    if reply.is_error or PARTIAL in reply.text:
        raise BenchError(f"A timed call failed: {reply.text[:300]}")
    return reply


def take_survey(
    contender: Contender, vault: Path, home: Path, notes: int, queries: list[str], patience: float
) -> Survey:
    progress(f"{contender.name}, {notes:,} notes")
    survey, launch = Survey(notes), contender.launch(vault, home)
    with Client(launch) as client:
        client.greet()
        _await_index(contender, client, survey, patience)
        is_ready = survey.indexed_after is not None
        if is_ready and _becomes_idle(client):
            _search(contender, client, survey, queries)
        survey.megabytes = client.megabytes()
        if is_ready:
            _edit_outside(contender, client, survey, vault)
    if not is_ready:
        shutil.rmtree(home)  # an unfinished index must not slow its next start
        launch = contender.launch(vault, home)
    while len(survey.spawns) < _SPAWNS and sum(survey.spawns) < _SPAWN_SECONDS:
        with Client(launch) as client:
            survey.spawns.append(client.greet())
    return survey


def _await_index(contender: Contender, client: Client, survey: Survey, patience: float) -> None:
    count = _SENTINELS if contender.has_index else 1
    sentinels = [survey.notes * (number + 1) // count - 1 for number in range(count)]
    missing = list(sentinels)
    try:
        while missing and client.age < patience:
            reply = contender.search(client, marker_of(missing[-1]), patience - client.age)
            if PARTIAL in reply.text:
                survey.partial_answers.append(reply.seconds)
            elif name_of(missing[-1]) in reply.text:
                missing.pop()
                continue
            else:
                survey.silent_misses += 1
                missing.insert(0, missing.pop())
            time.sleep(_POLL_SECONDS)
    except TooSlow:
        pass
    survey.found_share = 1 - len(missing) / count
    if missing:
        survey.gave_up_after = patience
    else:
        survey.indexed_after = client.age


def _becomes_idle(client: Client) -> bool:
    """A server may go on working once its notes can be found, which would slow the timed searches."""
    give_up = client.age + _IDLE_PATIENCE
    while client.age < give_up:
        before = client.cpu_seconds()
        time.sleep(1)
        if client.cpu_seconds() - before < _IDLE_SHARE:
            progress(f"idle {client.age:.0f} s after its start")
            return True
    progress("still busy, so its search is not timed")
    return False


def _search(contender: Contender, client: Client, survey: Survey, queries: list[str]) -> None:
    for query in queries:
        reply = succeeded(contender.search(client, query))
        survey.searches.append(reply.seconds)
        survey.answered += name_of(0)[:5] in reply.text
        if len(survey.searches) >= _FEWEST_SEARCHES and sum(survey.searches) > _SEARCH_SECONDS:
            return


def _edit_outside(contender: Contender, client: Client, survey: Survey, vault: Path) -> None:
    """Another process adds a word to a note, and the search for it follows at once."""
    while len(survey.edit_delays) < _EDITS and sum(survey.edit_delays) < _EDIT_SECONDS:
        number = len(survey.edit_delays) * survey.notes // _EDITS
        word = marker_of(f"edit {number}")
        with open(vault / path_of(number), "a", encoding="utf-8") as note:
            note.write(f"\nAlso {word} now.\n")
        edited, tries = time.perf_counter(), 1
        while name_of(number) not in contender.search(client, word).text:
            tries += 1
            if time.perf_counter() - edited > _EDIT_SECONDS:
                break
            time.sleep(0.05)
        survey.fresh += tries == 1
        survey.edit_delays.append(time.perf_counter() - edited)
