"""One ranking from two. Each side's scores are scaled so that its best is 1, and then averaged."""

from dataclasses import replace
from typing import TYPE_CHECKING

from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.search.query import Query
from kbvault.search.searcher import Results, has_close_hit, load_candidates, notes_before_records

if TYPE_CHECKING:
    from kbvault.search.semantic.vectors import Similarities

DEPTH = 30  # notes taken from each side
# On a scale from unrelated (0) to the same (1). A note with no word of the query needs this to be shown.
_CLOSE_ENOUGH = 0.25
_CONVINCING = 0.5  # a best match under this does not get the full share
_SHARE, _SHARE_FOR_PASTED = 0.5, 0.25  # of meaning in a score; a model reads only a long text's opening


def closeness(cosine: float, baseline: float) -> float:
    return max(0.0, (cosine - baseline) / (1 - baseline))


def fuse(
    database: Database,
    query: Query,
    found: Results,
    similarities: "Similarities",
    baseline: float,
    limit: int,
) -> Results:
    hits = {hit.id >> PASSAGE_BITS: hit for hit in found.hits}
    cosines = similarities.of_notes(hits)
    # A phrase in quotes is a condition, which a note found by meaning alone would not meet.
    if not query.quoted or found.phrase_missing or not found.weights:
        near = {
            passage: cosine
            for passage, cosine in similarities.best(max(DEPTH, limit)).items()
            if closeness(cosine, baseline) >= _CLOSE_ENOUGH and passage >> PASSAGE_BITS not in hits
        }
        cosines |= near
        hits |= {hit.id >> PASSAGE_BITS: hit for hit in load_candidates(database, list(near))}
    meanings = {passage >> PASSAGE_BITS: closeness(cosine, baseline) for passage, cosine in cosines.items()}
    best_meaning = max([_CONVINCING, *meanings.values()])
    best_words = max((hit.score for hit in found.hits), default=0.0) or 1.0
    trust = _known_share(query, found)
    share = _SHARE_FOR_PASTED if query.pasted else _SHARE
    for file, hit in hits.items():
        by_words = hit.score / best_words * trust
        # A note not yet embedded is taken to be as good by meaning as it is by words.
        by_meaning = meanings[file] / best_meaning if file in meanings else by_words
        hit.score = (1 - share) * by_words + share * by_meaning
        hit.is_close |= meanings.get(file, 0) >= _CONVINCING
    ranked = notes_before_records(sorted(hits.values(), key=lambda hit: (-hit.exactness, -hit.score)))
    has_more = found.has_more or len(ranked) > limit
    return replace(found, hits=ranked[:limit], has_more=has_more, is_confident=has_close_hit(ranked))


def _known_share(query: Query, found: Results) -> float:
    """When most words of a question are in no note, as in another language, the few that are say little."""
    words = len(set(query.words))
    return 1 - (len(found.unknown) + len(found.read_as) / 2) / words if words else 0.0
