"""The temporary files of editors and other honest tools, which the guard leaves alone for a while."""

import re

from kbnode.keeper.sandbox.timings import Timings
from kbvault.store import policy
from kbvault.store.files import TEMPORARY_PREFIX, split

_HELD_OPEN = re.compile(r"\.nfs[0-9a-f]+|\..+\.sw[a-px]|\..+\.kate-swp|#.+#")


_TEMPORARY = re.compile(
    rf"{re.escape(TEMPORARY_PREFIX)}\w+"
    r"|sed\w{6}|XX\w{6}|tmp\w{6,10}|\.tmp\w{6}|\.goutputstream-\w{6}"  # sed, perl, Python, Rust, GNOME
    r"|.+\.(?i:md)\.\w{6,}"  # rsync, patch, write-file-atomic
    r"|4913|.+~"  # Vim
    r"|.+\.(?:tmp|temp|part|crswap)(?:[.-][\w.-]*\d\w*)?|.+\.(?i:md)\.(?:new|bak|orig)|.+___jb_(?:tmp|old)___"
)


def grace_period(path: str, timings: Timings) -> float:
    """Return how long a file that is no note may stay, because honest tools make such files."""
    folder, name = split(path)
    if not name.isprintable() or (folder and policy.folder_problem(folder)):
        return 0.0
    if _HELD_OPEN.fullmatch(name):
        return timings.held_open
    return timings.temporary if _TEMPORARY.fullmatch(name) else 0.0
