"""How well search ranks, over MCP: by keywords, and with each embedding model. Plain TF-IDF is the peer.

A collection is a folder with `docs.jsonl` ({id, title, text}), `queries.jsonl` ({id, text}) and `qrels.tsv`
(query, document, grade). Each document becomes one note, each question is sent as written, and gains are
binary. Questions with a `category` are reported apart.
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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench import small_vault
from bench.client import Client
from bench.contenders import KB, OURS, PARTIAL
from bench.corpus import DEFAULT_COLLECTION, read_lines
from bench.report import BenchError, duration, print_table, progress
from bench.tf_idf import TfIdf
from kbvault.embedding.model_card import MULTILINGUAL_MODEL
from kbvault.store.settings import DEFAULT_EMBEDDING_MODEL

DEPTH = 10
KEYWORDS = "keywords"


class Outcome(NamedTuple):
    ranked: list[str]
    relevant: set[str]
    is_weak: bool  # the answer said so
    seconds: float


class Scores(NamedTuple):
    related: dict[str, list[Outcome]]
    unrelated: dict[str, list[Outcome]]
    french_first: int
    identifiers_first: int
    setup_seconds: float  # of CPU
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


def mean_ndcg(outcomes: list[Outcome]) -> float:
    return statistics.mean(ndcg(outcome.ranked, outcome.relevant) for outcome in outcomes)


def ask_all(client: Client, collection: Path) -> dict[str, list[Outcome]]:
    """Send a collection's questions, and group what came of them by category."""
    relevant = relevant_notes(collection)
    outcomes: dict[str, list[Outcome]] = {}
    for query in read_lines(collection / "queries.jsonl"):
        started = time.perf_counter()
        answer = _answer(client, query["text"])
        seconds = time.perf_counter() - started
        is_weak = answer.startswith(("No close match", "No match"))
        outcome = Outcome(_paths(answer), relevant.get(str(query["id"]), set()), is_weak, seconds)
        outcomes.setdefault(_category(collection, query), []).append(outcome)
    return outcomes


def tf_idf_scores(collection: Path) -> dict[str, float]:
    """Return the peer's nDCG@10 by category."""
    documents = read_lines(collection / "docs.jsonl")
    peer = TfIdf({f"docs/{each['id']}.md": f"{each['title']}\n{each['text']}" for each in documents})
    relevant = relevant_notes(collection)
    scores: dict[str, list[float]] = {}
    for query in read_lines(collection / "queries.jsonl"):
        score = ndcg(peer.search(query["text"], DEPTH), relevant.get(str(query["id"]), set()))
        scores.setdefault(_category(collection, query), []).append(score)
    return {name: statistics.mean(each) for name, each in scores.items()}


def _category(collection: Path, query: dict[str, str]) -> str:
    return f"{collection.name} {query.get('category', '')}".strip()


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


def _answer(client: Client, question: str) -> str:
    reply = OURS.search(client, question)
    if reply.is_error or "Keywords only" in reply.text:
        raise BenchError(f"A search went wrong: {reply.text[-300:]}")
    return reply.text


def _paths(answer: str) -> list[str]:
    return re.findall(r"^\d+\. (docs/\S+\.md)", answer, re.MULTILINE)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(collection: Path, other: Path | None = None, model: str = KEYWORDS) -> Scores:
    progress(model)
    with tempfile.TemporaryDirectory(prefix="kb-bench-") as scratch:
        with _served(small_vault.write_cases(Path(scratch, "small")), model) as client:
            french, identifiers = (
                sum(_paths(_answer(client, question))[:1] == [path] for question, path in questions.items())
                for questions in (small_vault.french_questions(), small_vault.identifier_questions())
            )
        write_vault(collection, Path(scratch, "vault"))
        before = _children_cpu_seconds()
        with _served(Path(scratch, "vault"), model) as client:
            setup = _children_cpu_seconds() - before
            related, unrelated = ask_all(client, collection), ask_all(client, other) if other else {}
            return Scores(related, unrelated, french, identifiers, setup, client.megabytes())


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench relevance", description=__doc__)
    parser.add_argument("--collection", type=Path, default=DEFAULT_COLLECTION, metavar="FOLDER")
    parser.add_argument(
        "--unrelated",
        type=Path,
        metavar="FOLDER",
        help="another collection, whose questions have no answer here",
    )
    parser.add_argument(
        "--models",
        nargs="*",
        default=[DEFAULT_EMBEDDING_MODEL],
        help=f"hub names or folders, such as {MULTILINGUAL_MODEL} (default: {DEFAULT_EMBEDDING_MODEL})",
    )
    options = parser.parse_args(argv)
    for flag, folder in (("--collection", options.collection), ("--unrelated", options.unrelated)):
        if folder and not (folder / "qrels.tsv").is_file():
            raise BenchError(f"There is no test collection in {folder}. Name one with {flag}.")
    scores = {
        model: measure(options.collection, options.unrelated, model) for model in (KEYWORDS, *options.models)
    }
    _print(scores, tf_idf_scores(options.collection))
    return 0


def _print(scores: dict[str, Scores], peer: dict[str, float]) -> None:
    ranking = [["plain TF-IDF", name, f"{score:.3f}", "", ""] for name, score in peer.items()]
    honesty, costs, cases = [], [], len(small_vault.CASES)
    for model, each in scores.items():
        for name, outcomes in each.related.items():
            right = [outcome for outcome in outcomes if outcome.relevant.intersection(outcome.ranked[:3])]
            seconds = statistics.median(outcome.seconds for outcome in outcomes)
            ranking.append([model, name, f"{mean_ndcg(outcomes):.3f}", _weak(right), duration(seconds)])
        honesty += [[model, name, _weak(outcomes)] for name, outcomes in each.unrelated.items()]
        firsts = (f"{count} of {cases}" for count in (each.french_first, each.identifiers_first))
        embedding = "" if model == KEYWORDS else duration(each.setup_seconds)
        costs.append([model, *firsts, embedding, f"{each.megabytes:.0f} MB"])
    print_table(["Search", "Questions", "nDCG@10", "Right answers called weak", "A question"], ranking)
    if honesty:
        print_table(["Search", "Unrelated questions", "Called weak"], honesty)
    print_table(["Search", "French question: first", "Identifier: first", "CPU to embed", "Memory"], costs)


def _weak(outcomes: list[Outcome]) -> str:
    return f"{sum(outcome.is_weak for outcome in outcomes)} of {len(outcomes)}"
