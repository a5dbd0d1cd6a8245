"""The tasks of `kbfleet demo --program`. The lab's model is scripted: it follows the lines with `>>`."""

import json

FIX = "fixes/export-encoding.md"
_EXPORT = """python3 -c "open('report.csv', 'w', encoding='{}').write(chr(233)); print('exported')" 2>&1"""
_FIX_TEXT = """# The export stops on an accent

    <error>

Open the file with `encoding='utf-8'`.
"""


def _prompt(request: str, *calls: tuple[str, dict[str, str]]) -> str:
    return "\n".join([request, *(f">> {tool} {json.dumps(arguments)}" for tool, arguments in calls)])


MEET_THE_ERROR = _prompt(
    "Export the report. If that fails, solve it and write down the fix.",
    ("shell", {"command": _EXPORT.format("ascii")}),
    ("write_note", {"path": FIX, "content": _FIX_TEXT}),
)
FIND_THE_FIX = _prompt(
    "Export the report. If that fails, look for a known fix, and rate it.",
    ("shell", {"command": _EXPORT.format("ascii")}),
    ("search_notes", {"query": "<result>"}),
    ("read_note", {"path": "<note>"}),
    ("shell", {"command": _EXPORT.format("utf-8")}),
    ("rate_note", {"path": "<note>", "outcome": "worked"}),
)
