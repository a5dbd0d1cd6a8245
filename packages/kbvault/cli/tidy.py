"""`kb tidy`."""

import argparse
import json
import sys

from kbvault.command import DONE, FAILED
from kbvault.errors import Unavailable
from kbvault.memory.upkeep.tidy import TidyReport, count_as_session, diff_of, tidy
from kbvault.search.indexed_vault import IndexedVault
from kbvault.store.locations import load_locations
from kbvault.text.formatting import counted
from kbvault.text.terminal import safe_lines
from kbvault.tools.run import failure


def run(options: argparse.Namespace) -> int:
    config = load_locations(options.directory or options.vault, options.cache)
    try:
        with IndexedVault(config).open() as vault:
            if options.apply:
                count_as_session(vault, config.agent)
            report = tidy(vault, apply=options.apply)
    except OSError as error:
        raise Unavailable(failure(error).text) from None
    if options.json:
        facts = {
            "applied": options.apply,
            "changes": [{"path": change.path, "diff": diff_of(change)} for change in report.changes],
            "flags": [{"path": path, "message": text} for path, text in report.flags],
            "failures": [{"path": path, "message": text} for path, text in report.failures],
        }
        print(json.dumps(facts, indent=2, ensure_ascii=False))
    else:
        flags = [f"Flag: {path}: {text}" for path, text in report.flags]
        print(safe_lines("\n".join([*map(diff_of, report.changes), *flags, _summary(report, options.apply)])))
    for path, text in report.failures:
        print(safe_lines(f"kb: {path}: {text}"), file=sys.stderr)
    return FAILED if report.failures else DONE


def _summary(report: TidyReport, applied: bool) -> str:
    if not report.changes:
        return "Nothing was moved." if report.failures else "Nothing to move."
    notes = counted(len(report.changes), "note")
    return f"Changed {notes}." if applied else f"This would change {notes}. Run again with --apply to do it."
