"""Whether two outputs show the same error, or only a similar one."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

from kbvault.text import error_words as vocabulary
from kbvault.text.error_lines import Output
from kbvault.text.normalize import plain
from kbvault.text.signatures import CLASS, CODE, Signature, Tells, own_words

_SIMILAR_SHARE = 0.6  # of the words of two lines, leaving out their names
_FEWEST_WORDS = 3  # of an error that another line wraps


class Likeness(NamedTuple):
    is_same: bool
    score: float
    mine: Signature  # the lines that agree, or those that differ
    theirs: Signature

    def difference(self) -> tuple[str, str]:
        """Return what only the note's line has, and what only the query's has, as they were printed."""
        return _only_in(self.theirs, self.mine), _only_in(self.mine, self.theirs)


def compare(query: Output, note: Output) -> Likeness | None:
    """Compare the error of a query with one that a note shows. None if they are not even similar."""
    mine, theirs = ([one for one in output.errors if one.tells] for output in (query, note))
    pairs = [(one, other) for one in mine for other in theirs if not set(one.words).isdisjoint(other.words)]
    agreeing = [pair for pair in pairs if is_same_line(*pair)]
    shared = [one for pair in agreeing for one in pair]
    only_mine, only_theirs = (_unexplained(lines, shared) for lines in (mine, theirs))
    if agreeing and not _diverge(query, note, shared, only_mine, only_theirs):
        return Likeness(True, len(shared) / (len(shared) + len(only_mine) + len(only_theirs)), *agreeing[0])
    if not note.is_printed:
        return None
    scored = (
        Likeness(False, _resemblance(one, other, query.is_printed), one, other)
        for one, other in pairs
        if one in only_mine and other in only_theirs and _is_telling(one, mine) and _is_telling(other, theirs)
    )
    closest = max(scored, key=lambda likeness: likeness.score, default=None)
    if closest and closest.score >= _SIMILAR_SHARE:
        return closest
    if agreeing and query.is_printed:
        return Likeness(False, _SIMILAR_SHARE / 2, (only_mine or mine)[0], (only_theirs or theirs)[0])
    return None


def is_same_line(one: Signature, other: Signature) -> bool:
    """Check whether two lines are one error, even if one of them wraps it in more words."""
    if one.words == other.words or _differ_by_place(one, other):
        return True
    short, long = sorted((one, other), key=lambda line: len(line.words))
    # A message that says enough is the same error under any exception's name.
    return _wraps(long, short) or any(
        _is_named_and_telling(inner) and _wraps(outer, inner._replace(words=inner.words[1:]))
        for outer, inner in ((long, short), (short, long))
    )


def _differ_by_place(one: Signature, other: Signature) -> bool:
    """As in `failed to run on project NAME: invalid target release`, where the cause follows the name."""
    if len(one.words) != len(other.words):
        return False
    at, *more = (at for at, word in enumerate(one.words) if word != other.words[at])
    before, after = one.words[:at], one.words[at + 1 :]
    return (
        not more
        and one.words[at] not in one.names
        and "failed" in before
        and not {"on", "in", "for"}.isdisjoint(before[-2:])
        and (vocabulary.REASON | vocabulary.LOOKUP).isdisjoint(before)
        and not vocabulary.REASON.isdisjoint(after)
        and len(own_words(after)) > 1
    )


def _is_named_and_telling(line: Signature) -> bool:
    return line.words[0].endswith(("error", "exception")) and len(own_words(line.words[1:])) > _FEWEST_WORDS


def _wraps(long: Signature, short: Signature) -> bool:
    size = len(short.words)
    if size < 2 or not own_words(short.words) or short.words[0] not in long.words:
        return False
    starts = (start for start in range(len(long.words)) if long.words[start : start + size] == short.words)
    return any(
        (not start or _stands_alone(short, long)) and _is_aside(short, long, long.words[start + size :])
        for start in starts
    )


def _stands_alone(short: Signature, long: Signature) -> bool:
    """Words before an error say where it was met, unless they are its subject or its cause."""
    if short.tells < long.tells or short.words[0] in vocabulary.GRAMMAR | {"not"}:
        return False
    own = len(own_words(short.words))
    follows_label = re.search(rf"(?:[:\])>]|error|with)\W+{re.escape(short.words[0])}", plain(long.line))
    return own >= _FEWEST_WORDS or (bool(follows_label) and (own > 1 or len(short.words) >= _FEWEST_WORDS))


def _is_aside(short: Signature, long: Signature, after: tuple[str, ...]) -> bool:
    """Words after an error say which error it is, unless a person has added them."""
    if not after:
        return True
    is_specific = any(word in long.names or word in vocabulary.REASON - vocabulary.WEAK for word in after)
    if is_specific or short.tells < long.tells:
        return False
    if after[0] in ("in", "on", "at", "with", "from", "sur", "dans"):
        return short.words[-1] in short.names or not vocabulary.ASIDE.isdisjoint(after)
    return after[0] in vocabulary.ASIDE


def _unexplained(lines: list[Signature], shared: list[Signature]) -> list[Signature]:
    """The lines that neither agree with the other output, nor repeat one that does."""
    known = [set(one.words) for one in shared if one.tells == Tells.CAUSE and len(one.words) > 1]
    return [
        one
        for one in lines
        if one not in shared
        and not any(words <= set(one.words) for words in known)
        and not (known and set(one.words) <= set().union(*known))
    ]


def _diverge(
    query: Output, note: Output, shared: list[Signature], mine: list[Signature], theirs: list[Signature]
) -> bool:
    """Whether two outputs that share some lines still have different causes."""
    my_causes, their_causes = ([one for one in lines if one.tells == Tells.CAUSE] for lines in (mine, theirs))
    if all(one.tells < Tells.CAUSE for one in shared):
        return bool(my_causes or their_causes) or query.errors[0] in mine or note.errors[0] in theirs
    if my_causes and their_causes:
        return True
    # One side has a first cause that the other lacks. Only an excerpt may, and only of a telling line.
    return any(
        main in unmatched and not (other.is_excerpt and any(_restates(one, main) for one in shared))
        for main, unmatched, other in ((query.errors[0], mine, note), (note.errors[0], theirs, query))
    )


def _restates(line: Signature, main: Signature) -> bool:
    """Whether a later line could stand for the error. What every failed run of a program prints could not."""
    is_named = line.names or CLASS.search(line.line) or CODE.search(line.line)
    return line.tells == Tells.CAUSE and bool(is_named or set(own_words(line.words)) & set(main.words))


def _is_telling(line: Signature, lines: list[Signature]) -> bool:
    return line.tells == lines[0].tells


def _resemblance(mine: Signature, theirs: Signature, is_printed: bool) -> float:
    if is_printed and mine.message and mine.message == theirs.message:
        return 1.0
    matcher = SequenceMatcher(None, mine.words, theirs.words, autojunk=False)
    same = sum(block.size for block in matcher.get_matching_blocks())
    if is_printed:
        return 2 * same / (len(mine.words) + len(theirs.words)) if same > 1 else 0.0
    # Someone's own words resemble an error only if they are that error with another name in it.
    changes = [change for change in matcher.get_opcodes() if change[0] in ("replace", "delete")]
    is_renamed = len(changes) == 1 and changes[0][0] == "replace" and same == len(mine.words) - 1
    return same / len(mine.words) if is_renamed and same >= _FEWEST_WORDS else 0.0


def _only_in(one: Signature, other: Signature) -> str:
    words = [word for word in one.words if word not in other.words]
    words = [word for word in words if word in one.names] if one.message == other.message else words
    found = (re.search(rf"(?<!\w){re.escape(word)}(?!\w)", one.line, re.IGNORECASE) for word in words)
    places = [place.span() for place in found if place]
    if len(places) < len(words) or not places:
        return " ".join(words)
    return one.line[min(places)[0] : max(end for _, end in places)]
