"""What an append to a note at the size limit costs the server and the keeper, whatever the note's shape."""

import argparse
import base64
import random
import string
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import count, product, repeat
from pathlib import Path
from typing import NamedTuple

from bench.client import Client
from bench.contenders import OURS, PARTIAL
from bench.keeper import keeper_in
from bench.report import BenchError, print_table, progress
from bench.survey import succeeded
from kbvault.limits import MAX_FRONTMATTER_CHARACTERS, MAX_NOTE_BYTES

MOST_SECONDS, MOST_MEGABYTES = 2.0, 60.0
_ROOM = MAX_NOTE_BYTES - 200
# A heading and a link come last, so that no reader can stop early.
_ENDING = "\n\n## End\n\nSee [[small]].\n"
_WORD = "walrus9"
_MOST_SEARCHES = 200


def _filled(pieces: Iterable[str], start: str = "", end: str = "") -> str:
    data, max_chars = bytearray(start.encode()), _ROOM - len(end)
    for piece in map(str.encode, pieces):
        if len(data) + len(piece) > max_chars:
            break
        data += piece
    return data.decode() + end


def _numbered(pattern: str) -> Iterable[str]:
    return map(pattern.format, count())


def _image() -> str:
    return (
        f"![](data:image/png;base64,{base64.b64encode(random.Random(0).randbytes(_ROOM * 3 // 4)).decode()})"
    )


def _slow_frontmatter() -> str:
    return _filled(
        repeat("text "), f"---\nlist: [{'a,' * (MAX_FRONTMATTER_CHARACTERS // 2 - 20)}{{}}]\n---\n"
    )


SHAPES: dict[str, Callable[[], str]] = {
    "prose": lambda: _filled(_numbered("Le déploiement {} a échoué à l'étape du cache, puis a repris.\n\n")),
    "image": _image,
    "wikilinks": lambda: _filled(_numbered("[[note {}]] ")),
    "markdown-links": lambda: _filled(_numbered("- [a](n{}.md)\n")),
    "tags": lambda: _filled(_numbered("#t{}/a ")),
    "headings": lambda: _filled(_numbered("## H{}\n")),
    "list-items": lambda: _filled(repeat("- a\n")),
    "checkboxes": lambda: _filled(_numbered("- [ ] task {}\n")),
    "short-lines": lambda: _filled(repeat("a\n\n")),
    "ticked-boxes": lambda: _filled(_numbered("- [x] task {}\n")),
    "nested-lists": lambda: _filled(f"{'  ' * (number * 7919 % 11 % 4)}- a\n" for number in count()),
    "fences": lambda: _filled(repeat("```\na\n```\n")),
    "html-blocks": lambda: _filled(repeat("<div>\n\n")),
    "backticks": lambda: _filled(repeat("`a"), end=" [[small]]"),
    "brackets": lambda: _filled(repeat("[a]([[")),
    "escapes": lambda: _filled(repeat("\\*&lt;<%=a%>")),
    "formulas": lambda: _filled(_numbered("- `x` $= {}$\n")),
    "one-word": lambda: _filled(repeat("a" * 100)),
    "one-heading": lambda: _filled(repeat("ab "), "## "),
    "distinct-words": lambda: _filled(
        " " + "".join(word) for word in product(string.ascii_lowercase, repeat=4)
    ),
    "chinese": lambda: _filled(chr(0x4E00 + number * 7919 % 20_000) for number in count()),
    "huge-frontmatter": lambda: _filled(_numbered("key{}: value\n"), "---\n", "---\n"),
    "slow-frontmatter": _slow_frontmatter,
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    @property
    def is_met(self) -> bool:
        return self.seconds < MOST_SECONDS and self.megabytes < MOST_MEGABYTES


def measure(text: str, path: str, folder: Path) -> list[Cost]:
    """Return the server's cost, then the keeper's. Each is a new process."""
    vault = folder / "vault"
    with keeper_in(folder) as keeper, Client(OURS.launch(vault, folder / "home")) as server:

        def append(path: str, word: str) -> None:
            succeeded(server.call("write_note", {"path": path, "content": word, "mode": "append"}))
            if path not in indexed(word):
                raise BenchError(f"What was appended to {path} is not found.")

        def indexed(word: str) -> str:
            keeper.settle()
            for _ in range(_MOST_SEARCHES):  # on a busy machine, a search times out behind the indexing
                reply = OURS.search(server, word)
                if not reply.is_error and PARTIAL not in reply.text:
                    return reply.text
                time.sleep(0.5)
            raise BenchError(f"The index did not catch up: {reply.text[:300]}")

        server.greet()
        append("small.md", "first")
        peaks = [process.peak_megabytes() for process in (server, keeper)]
        (vault / path).parent.mkdir(parents=True, exist_ok=True)
        (vault / path).write_text(text + _ENDING, encoding="utf-8")
        indexed("first")
        seconds = [process.cpu_seconds() for process in (server, keeper)]
        append(path, _WORD)
        return [
            Cost(process.cpu_seconds() - before, process.peak_megabytes() - peak)
            for process, before, peak in zip((server, keeper), seconds, peaks, strict=True)
        ]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench large-notes", description=__doc__)
    parser.add_argument(
        "--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), metavar="SHAPE", help=", ".join(SHAPES)
    )
    parser.add_argument(
        "--path", default="memories/large.md", help="where the note lies; default: %(default)s"
    )
    options = parser.parse_args(argv)
    rows = []
    for shape in options.shapes:
        with tempfile.TemporaryDirectory(prefix="kb-bench-") as folder:
            costs = measure(SHAPES[shape](), options.path, Path(folder))
        figures = [
            figure for cost in costs for figure in (f"{cost.seconds:.2f} s", f"{cost.megabytes:.0f} MB")
        ]
        rows.append([shape, *figures, "met" if all(cost.is_met for cost in costs) else "**missed**"])
        progress(", ".join(rows[-1]))
    print_table(["Shape", "Server's CPU", "Its extra memory", "Keeper's CPU", "Its extra memory", ""], rows)
    return 0
