"""The tools as commands, for people and for agents with only a shell."""

import argparse
import json
import os
import sys
from typing import Any

from kbvault.command import BAD_USAGE, DONE, FAILED
from kbvault.errors import BadRequest
from kbvault.limits import MAX_NOTE_BYTES
from kbvault.markdown.encoding import decode
from kbvault.search.indexed_vault import IndexedVault
from kbvault.server.task_marks import TaskMarks
from kbvault.store.locations import load_locations
from kbvault.store.policy import check_size
from kbvault.store.spool import new_session_id
from kbvault.text.terminal import safe_lines
from kbvault.tools.call import Answer, Call
from kbvault.tools.registry import Argument, Tool
from kbvault.tools.run import run_tool
from kbvault.tools.session import RecordedSession, Session

_STATUS = {"done": DONE, "declined": FAILED, "failed": FAILED, "bad request": BAD_USAGE}


def run(options: argparse.Namespace) -> int:
    indexed_vault = IndexedVault(load_locations(options.vault, options.cache))
    tool: Tool = options.tool
    arguments = {
        argument.name: _given(argument, getattr(options, argument.name)) for argument in tool.arguments
    }
    # Within a task the command is the agent's, and the task's entry links what it reads.
    session = RecordedSession(indexed_vault, new_session_id()) if os.environ.get("KB_TASK") else Session()
    call = Call(indexed_vault, session, sys.maxsize, is_command=True, is_forced=options.force)
    try:
        answer = run_tool(call, tool.name, arguments)
    finally:
        session.end()
        session.finish_writing()
        indexed_vault.close()
    if os.environ.get("KB_TASK"):
        TaskMarks(indexed_vault.config).add_call(tool, arguments, answer)
    _show(answer, options)
    return _STATUS[answer.outcome]


def _given(argument: Argument, value: Any) -> object:
    if argument.in_shell == "words":
        return " ".join(value)
    return _standard_input() if argument.in_shell == "stdin" and value is None else value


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
        if version := answer.data.get("version"):
            print(f"Run it again with --expected-version {version}, or with --force.", file=sys.stderr)
    elif options.json:
        return
    elif options.tool.command.piped_key:
        # The text alone goes down a pipe.
        content = answer.data[options.tool.command.piped_key]
        sys.stdout.write(safe_lines(content) if sys.stdout.isatty() else content)
        for notice in answer.data["notices"]:
            print(notice, file=sys.stderr)
    else:
        print(safe_lines(answer.text))
