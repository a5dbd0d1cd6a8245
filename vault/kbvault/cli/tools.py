"""The tools as commands, for people and for agents with only a shell."""

import argparse
import json
import re
import sys

from kbvault.cli import BAD_USAGE, DONE, FAILED
from kbvault.errors import BadRequest
from kbvault.index.indexer import ENDLESS
from kbvault.limits import MAX_NOTE_BYTES
from kbvault.markdown.encoding import decode
from kbvault.search.indexed_vault import IndexedVault
from kbvault.store.locations import load_locations
from kbvault.tools.call import Answer, Call
from kbvault.tools.checks import check_size
from kbvault.tools.registry import TOOLS
from kbvault.tools.run import run_tool

_STATUS = {"done": DONE, "declined": FAILED, "failed": FAILED, "bad request": BAD_USAGE}
_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def run(options: argparse.Namespace) -> int:
    indexed_vault = IndexedVault(load_locations(options.vault, options.cache))
    arguments = {argument.name: getattr(options, argument.name) for argument in TOOLS[options.tool].arguments}
    if "query" in arguments:
        arguments["query"] = " ".join(options.query)
    if "content" in arguments and options.content is None:
        arguments["content"] = _standard_input()
    try:
        answer = run_tool(Call(indexed_vault, max_chars=sys.maxsize, waits=ENDLESS), options.tool, arguments)
    finally:
        indexed_vault.close()
    _show(answer, options)
    return _STATUS[answer.outcome]


def _standard_input() -> str:
    if sys.stdin.isatty():
        raise BadRequest("No text given. Pass --content TEXT, or pipe the text in.")
    data = sys.stdin.buffer.read(MAX_NOTE_BYTES + 1)
    check_size(len(data))
    return decode(data).text


def _show(answer: Answer, options: argparse.Namespace) -> None:
    if options.json:
        print(json.dumps(answer.data, indent=2, ensure_ascii=False))
    if answer.outcome != "done":
        print(f"kb: {harmless(answer.text)}", file=sys.stderr)
    elif options.json:
        return
    elif options.tool == "read_note":
        # The text alone goes down a pipe.
        content = answer.data["content"]
        sys.stdout.write(harmless(content) if sys.stdout.isatty() else content)
        for notice in answer.data["notices"]:
            print(notice, file=sys.stderr)
    else:
        print(harmless(answer.text))


def harmless(text: str) -> str:
    """A note must not be able to drive the reader's terminal."""
    return _TERMINAL_CONTROLS.sub("\ufffd", text)
