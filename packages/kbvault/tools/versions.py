"""The version that a caller is given, which also says how much of the note it was shown.

A bare hash stands for the whole note. `HASH_0_120-part` stands for its characters 0 to 120. So a shell
command, or a session whose service has restarted, can prove what it has seen with nothing stored.
"""

import re
from typing import NamedTuple

from kbvault.tools.gaps import Gap, Span, outside

_PART_MARK = "-part"
_VERSION = re.compile(rf"([0-9a-f]++)((?:_[0-9]{{1,9}}_[0-9]{{1,9}}){{0,500}})({_PART_MARK})?")
_MOST_SPANS = 4


class ShownVersion(NamedTuple):
    hash: str
    shown: list[Span] | None = None  # None: the whole note

    @classmethod
    def parse(cls, typed: str) -> "ShownVersion":
        found = _VERSION.fullmatch(typed)
        if found is None or typed == found[1]:
            return cls(typed)
        edges = [int(edge) for edge in found[2].split("_")[1:]]
        return cls(found[1], list(zip(edges[::2], edges[1::2], strict=True)))

    @classmethod
    def of(cls, content_hash: str, length: int, gaps: list[Gap], needed: Span) -> "ShownVersion":
        """To stay short, it names only what was seen of the `needed` span, or else the longest stretches."""
        if not gaps:
            return cls(content_hash)
        seen = [Gap(0, length)]
        for gap in gaps:
            seen = seen if gap.removed else outside(seen, gap.start, gap.end)
        spans = sorted(((one.start, one.end) for one in seen), key=lambda span: span[0] - span[1])
        useful = [(start, end) for start, end in spans if start < needed[1] and needed[0] < end]
        return cls(content_hash, sorted(useful or spans[:_MOST_SPANS]))

    def gaps(self, length: int) -> list[Gap]:
        gaps = [] if self.shown is None else [Gap(0, length)]
        for start, end in self.shown or ():
            gaps = outside(gaps, start, end) if start < end else gaps
        return gaps

    def __str__(self) -> str:
        if self.shown is None:
            return self.hash
        return self.hash + "".join(f"_{start}_{end}" for start, end in self.shown) + _PART_MARK
