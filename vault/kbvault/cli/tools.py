"""The tools as commands, for people and for agents with only a shell."""

import argparse
import json
import sys

from kbvault.cli import BAD_USAGE, DONE, FAILED
from kbvault.errors import BadRequest
from kbvault.index.indexer import ENDLESS
from kbvault.limits import MAX_NOTE_BYTES
from kbvault.markdown.encoding import decode
from kbvault.search.indexed_vault import IndexedVault
from kbvault.store.locations import load_locations
from kbvault.store.policy import check_size
from kbvault.text.terminal import safe_lines
from kbvault.tools.call import Answer, Call
from kbvault.tools.registry import TOOLS
from kbvault.tools.run import run_tool

_STATUS = {"done": DONE, "declined": FAILED, "failed": FAILED, "bad request": BAD_USAGE}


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
        print(f"kb: {safe_lines(answer.text)}", file=sys.stderr)
    elif options.json:
        return
    elif options.tool == "read_note":
        # The text alone goes down a pipe.
        content = answer.data["content"]
        sys.stdout.write(safe_lines(content) if sys.stdout.isatty() else content)
        for notice in answer.data["notices"]:
            print(notice, file=sys.stderr)
    else:
        print(safe_lines(answer.text))
