"""nDCG@10 of the vault's search on a test collection.

    python bench/relevance.py FOLDER

FOLDER holds `docs.jsonl` ({id, title, text}), `queries.jsonl` ({id, text}) and `qrels.tsv` (query, document,
grade). Each document becomes one note, each question is sent as written, and gains are binary.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kbvault.config import Config
from kbvault.index.catalog import Scope
from kbvault.index.indexer import ENDLESS
from kbvault.library import Library
from kbvault.search.searcher import search

DEPTH = 10


def read_lines(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_vault(collection: Path, vault: Path) -> None:
    (vault / "docs").mkdir(parents=True)
    for document in read_lines(collection / "docs.jsonl"):
        text = f"# {document['title']}\n\n{document['text']}\n"
        (vault / "docs" / f"{document['id']}.md").write_text(text, encoding="utf-8")


def relevant_notes(collection: Path) -> dict[str, set[str]]:
    relevant: dict[str, set[str]] = {}
    for line in (collection / "qrels.tsv").read_text(encoding="utf-8").splitlines():
        query, document, grade = line.split()
        if grade.isdigit() and int(grade) > 0:
            relevant.setdefault(query, set()).add(f"docs/{document}.md")
    return relevant


def ndcg(ranked: list[str], relevant: set[str]) -> float:
    gain = sum(1 / math.log2(rank + 2) for rank, path in enumerate(ranked[:DEPTH]) if path in relevant)
    best = sum(1 / math.log2(rank + 2) for rank in range(min(DEPTH, len(relevant))))
    return gain / best if best else 0.0


def evaluate(collection: Path, find: Callable[[str], list[str]]) -> dict[str, float]:
    """`find` takes a question and gives paths, best first."""
    relevant = relevant_notes(collection)
    scores, seconds = [], []
    for query in read_lines(collection / "queries.jsonl"):
        started = time.perf_counter()
        ranked = find(query["text"])
        seconds.append(time.perf_counter() - started)
        scores.append(ndcg(ranked, relevant.get(str(query["id"]), set())))
    return {
        "questions": len(scores),
        "ndcg_at_10": round(statistics.mean(scores), 4),
        "median_ms": round(1000 * statistics.median(seconds), 1),
    }


def measure(collection: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_vault(collection, Path(scratch, "vault"))
        library = Library(Config(f"{scratch}/vault", f"{scratch}/cache"))
        try:
            library.refresh(ENDLESS)
            return evaluate(
                collection,
                lambda text: [hit.note.path for hit in search(library.database, text, Scope(), DEPTH).hits],
            )
        finally:
            library.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collection", type=Path, metavar="FOLDER")
    print(json.dumps(measure(parser.parse_args().collection)))
