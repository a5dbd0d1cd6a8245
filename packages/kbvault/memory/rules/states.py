"""What one line says of a task: open, finished, or only perhaps finished."""

import re
from typing import Literal

from kbvault.text.normalize import label_key, plain

State = Literal[
    "open",  # [ ], ⬜, 🔄, ⏸
    "ticked",  # [x]
    "cancelled",  # [-]
    "struck",  # ~~from end to end~~
    "checkmarked",  # ✅ at either end, which also marks a status or a rule
    "said_done",  # "Done: …", "… (superseded)"
    "partly_struck",  # "~~old~~ → new"
    "unmarked",
]

_OPEN_SIGNS = "⬜🔄⏸☐🔲⏳🚧◻"
_BOX = re.compile(r"\[(.?)\](?!\S)")
_OPEN = re.compile(rf"[{_OPEN_SIGNS}]|\[[ \u00a0/]\](?!\S)")
_SIGN = re.compile(rf"[✅{_OPEN_SIGNS}]")
_ANY_SIGN = re.compile(rf"[\[~✅{_OPEN_SIGNS}]")
_STARTS_AS_TASK = re.compile(rf"[-*_]{{0,3}}(?:[✅{_OPEN_SIGNS}][\ufe0e\ufe0f]?+\s*+[^\s=:]|\[[ xX/]\]\s)")
_ENDS_OPEN = re.compile(rf"[{_OPEN_SIGNS}][\ufe0e\ufe0f]?[\s.*_]*+(?:\||$)|\|\s*+[{_OPEN_SIGNS}]")
# A date, a remark, tags or a block id may follow.
_CHECKMARK = re.compile(
    r"^(?:[0-9]{1,9}[.)] )?[*_]{0,3}✅(?![\ufe0e\ufe0f]?\s*+=)"
    r"|✅[\ufe0e\ufe0f]?(?>(?:\s*+(?:[0-9][0-9/.-]++|\([^()]{0,80}\)|[#^@]\S++))*)[\s.*_]*+$"
)
_STRUCK = re.compile(r"[*_]{0,3}(?>(?:~~(?>(?:(?!~~).)+)~~[\s.*_]*+)+)(?:\^[\w-]++)?")
_ENDED = r"(?:done|finished|completed|superseded|obsolete|cancell?ed|fait|(?:termine|remplace|annule)e?)"
_SAID_DONE = re.compile(
    rf"^[✔☑✓]|^[*_]{{0,2}}{_ENDED}[*_]{{0,2}} ?:"
    rf"|[(\[]{_ENDED}(?: (?:by |par |on |le )?[0-9][^()]{{0,20}})?[)\]](?![(\]])"
    rf"|[—–] {_ENDED}\.?$"
    r"|(?:^|[(\[]|[—–,;-] )(?:superseded|remplacee?) (?:by|par) "
)
_STATUS_FIELD = re.compile(r"[*_]{0,2}(?:status|statut|etat)[*_ ]{0,3}:")  # of whatever stands above
_SAID_OPEN = re.compile(r"[*_]{0,2}(?:to ?do|remaining|(?:reste )?a faire|reste)[*_]{0,2} ?:")
_FINISHED_GROUP = re.compile(
    r"(?:(?:recently|taches) )?(?:done|finished|completed|history|historique|(?:fait|termine)e?s?)(?: tasks)?"
)
_OPEN_GROUP = re.compile(
    r"to ?dos?|(?:taches |reste )?(?:a faire|en cours|en pause|en attente)|bloquee?s?"
    r"|(?:open|pending|in progress|doing|on hold|paused|waiting|blocked|backlog|next|remaining)"
    r"(?: tasks| steps)?"
)
_JUDGED_CHARACTERS = 1000


def state_of(label: str) -> State:
    """Return the state of a heading, or of a line after its bullet. A box outweighs any sign."""
    if box := _BOX.match(label):
        return "ticked" if box[1] in ("x", "X") else "cancelled" if box[1] == "-" else "open"
    if has_open_mark(label):
        return "open"
    if len(label) > _JUDGED_CHARACTERS:
        return "checkmarked" if label.startswith("✅") else "unmarked"
    if "✅" in label and _CHECKMARK.search(label):
        return "said_done" if _STATUS_FIELD.match(plain(label)) else "checkmarked"
    if _STRUCK.fullmatch(label):
        return "struck"
    if _SAID_DONE.search(plain(label)):
        return "said_done"
    return "partly_struck" if "~~" in label else "unmarked"


def has_open_mark(text: str) -> bool:
    """Tell whether a line has an open box or sign anywhere, or starts with words such as `To do:`."""
    return bool(_OPEN.search(text) or (":" in text[:30] and _SAID_OPEN.match(plain(text[:30]))))


def may_have_sign(line: str) -> bool:
    """Tell quickly whether a line could hold a box, a sign or struck text."""
    return bool(_ANY_SIGN.search(line))


def starts_as_task(line: str) -> bool:
    """Tell whether a line with no bullet opens with a task's mark."""
    return bool(_STARTS_AS_TASK.match(line))


def ends_open(line: str) -> bool:
    """Tell whether a line, or a cell of a table row, has an open sign at its edge."""
    return bool(_ENDS_OPEN.search(line))


def is_legend(line: str) -> bool:
    """Tell whether a line only explains the signs, as `⬜ to do · ✅ done` does."""
    names = _SIGN.split(line[:_JUDGED_CHARACTERS])[1:]
    return len(names) > 1 and all(map(names_a_group, names))


def names_a_group(heading: str) -> bool:
    """Tell whether a heading names a status, such as `🔄 In progress`, rather than a task."""
    return (
        names_finished_group(heading)
        or names_open_group(heading)
        or label_key(heading) in ("tasks", "taches")
    )


def names_open_group(heading: str) -> bool:
    return bool(_OPEN_GROUP.fullmatch(label_key(heading)))


def names_finished_group(heading: str) -> bool:
    return bool(_FINISHED_GROUP.fullmatch(label_key(heading)))
