"""How well search ranks, over MCP: by keywords, and with each embedding model.

A collection is a folder with `docs.jsonl` ({id, title, text}), `queries.jsonl` ({id, text}) and `qrels.tsv`
(query, document, grade). Each document becomes one note, each question is sent as written, and gains are
binary.
"""

import argparse
import math
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench import small_vault
from bench.client import Client
from bench.contenders import KB, OURS, PARTIAL
from bench.corpus import DEFAULT_COLLECTION, read_lines
from bench.report import BenchError, Row, duration, print_rows, print_table, progress
from kbvault.search.semantic.model_card import MULTILINGUAL_MODEL
from kbvault.store.settings import DEFAULT_EMBEDDING_MODEL

DEPTH = 10
TARGET = 0.43
KEYWORDS = "keywords"


class Scores(NamedTuple):
    ndcg: float
    french_first: int
    identifiers_first: int
    setup_seconds: float  # of CPU
    search_seconds: float
    megabytes: float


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


@contextmanager
def _served(vault: Path, model: str) -> Iterator[Client]:
    """Set up as a user would, and past the point where it says that it is getting ready."""
    home = vault.with_name(f"{vault.name}-home")
    cache = {"KB_CACHE": str(home / "cache")}
    if model != KEYWORDS:
        command = [KB, "meaning", "on", "--vault", str(vault), f"--model={model}"]
        done = subprocess.run(command, env=os.environ | cache, capture_output=True, text=True)
        if done.returncode:
            raise BenchError(done.stderr.strip() or done.stdout.strip())
    with Client(OURS.launch(vault, home, **cache)) as client:
        client.greet()
        while re.search(f"{PARTIAL}|Keywords only for now", OURS.search(client, "ready").text):
            time.sleep(0.2)
        yield client


def _found(client: Client, question: str) -> list[str]:
    reply = OURS.search(client, question)
    if reply.is_error or "Keywords only" in reply.text:
        raise BenchError(f"A search went wrong: {reply.text[-300:]}")
    return re.findall(r"^\d+\. (docs/\S+\.md)", reply.text, re.MULTILINE)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(collection: Path, model: str = KEYWORDS) -> Scores:
    progress(model)
    with tempfile.TemporaryDirectory(prefix="kb-bench-") as scratch:
        with _served(small_vault.write_cases(Path(scratch, "small")), model) as client:
            french, identifiers = (
                sum(_found(client, question)[:1] == [path] for question, path in questions.items())
                for questions in (small_vault.french_questions(), small_vault.identifier_questions())
            )
        write_vault(collection, Path(scratch, "vault"))
        before = _children_cpu_seconds()
        with _served(Path(scratch, "vault"), model) as client:
            setup = _children_cpu_seconds() - before
            result = evaluate(collection, lambda question: _found(client, question))
            seconds = result["median_ms"] / 1000
            return Scores(result["ndcg_at_10"], french, identifiers, setup, seconds, client.megabytes())


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench relevance", description=__doc__)
    parser.add_argument("--collection", type=Path, default=DEFAULT_COLLECTION, metavar="FOLDER")
    parser.add_argument(
        "--models",
        nargs="*",
        default=[DEFAULT_EMBEDDING_MODEL],
        help=f"hub names or folders, such as {MULTILINGUAL_MODEL} (default: {DEFAULT_EMBEDDING_MODEL})",
    )
    options = parser.parse_args(argv)
    if not (options.collection / "qrels.tsv").is_file():
        raise BenchError(f"There is no test collection in {options.collection}. Name one with --collection.")
    scores = {model: measure(options.collection, model) for model in (KEYWORDS, *options.models)}
    _print(scores)
    return 0


def _print(scores: dict[str, Scores]) -> None:
    cases = len(small_vault.CASES)
    if default := scores.get(DEFAULT_EMBEDDING_MODEL):
        exact = default.identifiers_first
        print_rows(
            [
                Row("nDCG@10, hybrid", f"at least {TARGET}", f"{default.ndcg:.3f}", default.ndcg >= TARGET),
                Row("Exact identifiers first, hybrid", "always", f"{exact} of {cases}", exact == cases),
            ]
        )
    print_table(
        [
            "Search",
            "nDCG@10",
            "French question: first",
            "Identifier: first",
            "CPU to embed",
            "A question",
            "Memory",
        ],
        [
            [
                model,
                f"{each.ndcg:.3f}",
                f"{each.french_first} of {cases}",
                f"{each.identifiers_first} of {cases}",
                "" if model == KEYWORDS else duration(each.setup_seconds),
                duration(each.search_seconds),
                f"{each.megabytes:.0f} MB",
            ]
            for model, each in scores.items()
        ],
    )
