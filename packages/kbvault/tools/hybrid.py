"""What the tools ask of search by meaning."""

from collections.abc import Container
from typing import TYPE_CHECKING

from kbvault.index.catalog import Scope
from kbvault.paths.names import is_platform_path
from kbvault.search.query import Query
from kbvault.search.searcher import Results, load_candidates, search
from kbvault.search.semantic.engine import Progress
from kbvault.search.semantic.fusion import DEPTH, closeness, fuse
from kbvault.tools.call import Call

if TYPE_CHECKING:
    from kbvault.search.semantic.embedder import Embedder

MAX_RELATED = 5
_EMBEDDED_CHARACTERS = 2000  # of a query; a model reads no further
_RELATED_ENOUGH = 0.45
_SERVER_SECONDS, _COMMAND_SECONDS = 2, 10  # how long a call waits for embedding


def find(call: Call, query: Query, scope: Scope, limit: int, hot: Container[str] = ()) -> tuple[Results, str]:
    """Search by keywords, and by meaning too where that is on and ready.

    If it is on and not ready, say why.
    """
    database = call.indexed_vault.database
    embedder, notice = _ready(call)
    if embedder is None or not query.words:
        return search(database, query, scope, limit, hot), notice
    found = search(database, query, scope, max(DEPTH, limit), hot)
    gist = "\n".join(dict.fromkeys([query.title, *query.error_lines, query.pasted or query.text])).strip()
    similarities = embedder.vectors.similarities(
        embedder.encoder.query(gist[:_EMBEDDED_CHARACTERS]),
        call.indexed_vault.catalog.file_ids(scope) if scope.is_narrowed else None,
        include_archived=scope.include_archived,
    )
    return fuse(database, query, found, similarities, embedder.encoder.card.baseline, limit), ""


def related_notes(call: Call, path: str, linked: list[str]) -> list[str]:
    """Find the closest notes by meaning, less those that a link already joins to this one."""
    embedder, _ = _ready(call)
    if embedder is None:
        return []
    database = call.indexed_vault.database
    vector = embedder.vectors.of_note(call.indexed_vault.catalog.file_id(path) or 0)
    if vector is None:
        return []
    known = {path, *linked}
    nearest = embedder.vectors.similarities(vector, None, include_archived=False).best(len(known) + DEPTH)
    baseline = embedder.encoder.card.baseline
    close = [passage for passage, cosine in nearest.items() if closeness(cosine, baseline) >= _RELATED_ENOUGH]
    paths = [candidate.note.path for candidate in load_candidates(database, close)]
    return [other for other in paths if other not in known and not is_platform_path(other)][:MAX_RELATED]


def _ready(call: Call) -> tuple["Embedder | None", str]:
    engine = None if call.session.is_probe else call.indexed_vault.semantic()
    if engine is None:
        return None, ""
    if call.is_command:
        engine.await_model()
    progress = engine.catch_up(
        _COMMAND_SECONDS if call.is_command else _SERVER_SECONDS,
        is_index_whole=call.freshness.complete,
        for_all=call.is_command,
    )
    return (engine.embedder, "") if progress.is_usable else (None, _why_not(progress))


def _why_not(progress: Progress) -> str:
    if progress.problem:
        return f"Keywords only: search by meaning is off, as {progress.problem}. See `kb meaning status`."
    left = f", with {progress.left:,} pieces of text to go" if progress.left else ""
    return f"Keywords only for now: search by meaning is getting ready{left}."
