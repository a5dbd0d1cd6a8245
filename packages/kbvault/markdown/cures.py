"""Whether a note is a fix of an issue, going by what each says of the other, in English or French."""

import re
from collections.abc import Collection, Iterable
from enum import Enum, IntEnum, auto

from kbvault.markdown.inline import Link
from kbvault.markdown.resolve import Resolver
from kbvault.paths import layout
from kbvault.text.normalize import plain

_CONTEXT_CHARACTERS = 200
# In these folders "the patch that fixes [[x]]" is about something else than the note itself.
_NO_CURES = ("issues", "todo", "projects", "agents")

_SENTENCE_START = re.compile(r"[.!?;]\s|\n\s*\n|^#.*\n|^---\n", re.MULTILINE)
_LINKS = re.compile(r"\[\[[^\[\]]*(?:\]\]|$)|\[[^\[\]]*\]\([^()]*(?:\)|$)")
_LINK_END = re.compile(r"^[^\])\n]*(?:\]\]|\))")
_MARKS = re.compile(r"[*_\"'`(>]")
# What may stand between a verb and the link: "solves the issue [[a]] and [[b]]".
_LEADS_TO_LINK = (
    r"(?>(?:[\s,:-]|\b(?:and|or|nor|also|both|the|this|issues?|problems?|errors?|bugs?"
    r"|et|ou|ni|aussi|le|la|les|l|ce|problemes?|erreurs?)\b)*)$"
)
_NOT = r"\b(?:not|never|cannot|\w+n t|pas|jamais)"
_REMEDY = r"(?:fix|cure|solution|workaround|remedy|answer|correctif|correction|remede|contournement)"
_OF = r"(?:for|to|of|pour|de|du|a|au|contre)"
_DENIES = re.compile(
    rf"(?:{_NOT}\s+(?:\w+\s+){{0,2}}(?:{_REMEDY}\s+{_OF}|fix|solve|cure|resolve|address|cover"
    r"|(?:work|help|apply|related|confused?|same|meant|valable|confondre|lie|meme chose)"
    r"\s+(?:for|with|to|on|as|pour|avec|a|que)|help)"
    rf"|{_NOT}(?:\s+(?:for|about|pour))?"
    r"|\bne?\s+(?:corrige|resout|regle|repare|concerne|s applique|marche|fonctionne)\s+(?:pas|plus)"
    rf"(?:\s+{_OF})?"
    r"|\b(?:unlike|unrelated to|different from|nothing to do with|no longer (?:fixes|solves|cures)"
    r"|contrairement a|differente? de|sans rapport avec|rien a voir avec)"
    rf"){_LEADS_TO_LINK}"
)
_DENIED_AFTER = re.compile(
    rf"[\s:,]*(?:(?:this|it|ce|ceci)\s+)?(?:(?:is|was|does|did|n est|n a)\s+)?(?:{_NOT}\s+(?:\w+\s+)?"
    rf"(?:{_REMEDY}|fixed|solved|cured|related|same|help|work|corrige|resolu|marche|aide)\b"
    r"|(?:a different|another|unrelated|est une? autre)\b)"
)
_CURES = re.compile(
    rf"\b(?:fixes|solves|cures|resolves|corrige|resout|regle|repare|{_REMEDY}\s+{_OF}){_LEADS_TO_LINK}"
)
_CURED_BY = re.compile(
    r"\b(?:(?:fixed|solved|cured|resolved|corrigee?|resolue?|reglee?)[\s-]+(?:by|in|with|par|dans|avec)"
    rf"|{_REMEDY}\s*:){_LEADS_TO_LINK}"
)
_DOUBTS = re.compile(
    rf"{_NOT}\b|\b(?:no|nothing|nobody|need\w*|want\w*|find|looking|whether|maybe|perhaps|todo|see|unlike"
    r"|that|which|what|rien|aucune?|faut|cherch\w+|trouver|peut|voir|qui)\b|\[ \]"
)
_ABOUT = re.compile(r"(?:^|\n)[\s-]*(?:for|pour|issue|problem|probleme|error|erreur)" + _LEADS_TO_LINK)


class Wording(Enum):
    """What the sentence around a link says of the linked note."""

    CURES = auto()  # Solves [[x]]
    CURED_BY = auto()  # Fixed by [[x]]
    ABOUT = auto()  # For [[x]], or [[x]]: …
    MENTIONS = auto()
    DENIES = auto()  # This is not the cure for [[x]]


class Claim(IntEnum):
    """How a note comes to be a fix of an issue, strongest first."""

    DECLARED = 0  # by `fixes:`
    STATED = 1  # in words
    LINKED = 2


def wordings(text: str, links: Iterable[Link]) -> set[tuple[str, Wording]]:
    """Return the target of each link, with what the text says of it."""
    return {(link.target, _wording(text, link)) for link in links}


def by_note(
    said: Iterable[tuple[str, Wording]], source: str, resolver: Resolver
) -> dict[str | None, set[Wording]]:
    """Sort the `wordings` of the note at `source` by the note that each link leads to."""
    found: dict[str | None, set[Wording]] = {}
    for target, wording in said:
        found.setdefault(resolver.resolve(target, source), set()).add(wording)
    return found


def may_state_a_cure(path: str) -> bool:
    return layout.kind_of(path) not in _NO_CURES


def claim_of(
    fix: str,
    issue: str,
    declared: Collection[str],
    by_fix: Collection[Wording],
    by_issue: Collection[Wording],
) -> Claim | None:
    """Say how `fix` is a fix of `issue`, if it is one.

    `declared` has the notes that its `fixes:` leads to. The wordings are of each one's links to the other.
    """
    if issue in declared:
        return Claim.DECLARED
    is_issue = layout.kind_of(issue) == "issues"
    if is_issue and Wording.CURED_BY in by_issue and may_state_a_cure(fix):
        return Claim.STATED
    if declared or Wording.DENIES in by_issue or layout.kind_of(issue) == "fixes":
        return None
    if Wording.CURES in by_fix and may_state_a_cure(fix):
        return Claim.STATED
    if not is_issue or layout.kind_of(fix) != "fixes":
        return None
    if Wording.ABOUT in by_fix:
        return Claim.STATED
    return Claim.LINKED if (by_fix or by_issue) and Wording.DENIES not in by_fix else None


def _wording(text: str, link: Link) -> Wording:
    before = text[max(link.start - _CONTEXT_CHARACTERS, 0) : link.start].replace("\r\n", "\n")
    before = _MARKS.sub(" ", plain(_LINKS.sub(" ", _SENTENCE_START.split(before)[-1])))
    after = _MARKS.sub(" ", plain(_LINK_END.sub("", text[link.end : link.end + _CONTEXT_CHARACTERS])))
    if _DENIES.search(before) or _DENIED_AFTER.match(after.partition("\n")[0]):
        return Wording.DENIES
    if _DOUBTS.search(before.strip().removeprefix("that")) or after.lstrip().startswith("?"):
        return Wording.MENTIONS
    if _CURES.search(before):
        return Wording.CURES
    if _CURED_BY.search(before):
        return Wording.CURED_BY
    if _ABOUT.search(before) or (not before.strip() and after.lstrip().startswith(":")):
        return Wording.ABOUT
    return Wording.MENTIONS
