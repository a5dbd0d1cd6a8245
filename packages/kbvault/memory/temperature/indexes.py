"""The text of `_workspace/index.md` and `_workspace/profiles.md`. Pure functions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kbvault.markdown.content_rules import runnable_code
from kbvault.markdown.escaping import inline
from kbvault.markdown.note import Note
from kbvault.memory.rules import places, properties
from kbvault.paths import layout, names
from kbvault.store.settings import VaultSettings
from kbvault.text.i18n import page_heading, phrase
from kbvault.text.normalize import label_key

_MOST_FOLDERS = 15
_LONGEST_LINK = 120
_LONGEST_REMARK = 60


class Profile(NamedTuple):
    path: str
    domain: str
    is_experimental: bool
    modified: float

    @classmethod
    def of(cls, path: str, note: Note, modified: float) -> "Profile":
        said = note.frontmatter.properties
        domain = properties.domains(said) or list(note.tags)[:4] or properties.values(said, "description")
        return cls(
            path, ", ".join(domain)[:_LONGEST_REMARK], properties.is_experimental(path, note), modified
        )


def index_page(
    hot: Sequence[tuple[str, str]],
    latest: Sequence[str],
    live: Iterable[str],
    archived: int,
    settings: VaultSettings,
) -> str:
    """Render `_workspace/index.md`.

    `hot` holds paths with their titles; `latest` is newest first, projects before the rest.
    """
    language, most = settings.language, settings.memory.index_max_notes
    named = {path for path, _ in hot[:most]}
    others = [path for path in latest if path not in named][: most - len(named)]
    projects = [_line(path) for path in others if places.is_project(path)]
    changes = [_line(path) for path in others if not places.is_project(path)]
    folders = Counter(path.partition("/")[0] + "/" if "/" in path else "/" for path in live)
    counts = [f"- {inline(folder[:60])} ({count:,})" for folder, count in folders.most_common(_MOST_FOLDERS)]
    blocks = [
        block("Hot notes", [_line(path, title) for path, title in hot[:most]], len(hot), language),
        block("Projects", projects, 0, language, optional=True),
        block("Latest changes", changes, 0, language, optional=True),
        block("Folders", sorted(counts), len(folders), language),
        phrase("Archived notes: {}", language).format(f"{archived:,}") + "\n",
        f"[[{layout.PROFILES_PAGE[:-3]}|{phrase('Agent profiles', language)}]]\n",
        f"[[{layout.REVIEW_PAGE[:-3]}|{phrase('To review', language)}]]\n",
    ]
    return page_heading("Index", language) + "\n".join(filter(None, blocks))


def profiles_page(
    active: Sequence[Profile], stable: Sequence[Profile], unused: Sequence[Profile], settings: VaultSettings
) -> str:
    language, room = settings.language, settings.memory.index_max_profiles
    idle = phrase("Experimental, and unused for {} agent sessions.", language)
    groups = {
        "Active": (active, phrase("Used often: pick by domain.", language)),
        "Candidates for archiving": (unused, idle.format(settings.memory.experimental_sessions)),
        "Stable": (stable, phrase("On request.", language)),
    }
    blocks = {}
    for title, (profiles, remark) in groups.items():
        lines = [
            _line(one.path, one.domain) + (" 🧪" if one.is_experimental else "") for one in profiles[:room]
        ]
        room -= len(lines)
        blocks[title] = block(
            title, lines, len(profiles), language, remark, optional=title not in ("Active", "Stable")
        )
    ordered = (blocks[title] for title in ("Active", "Stable", "Candidates for archiving"))
    return page_heading(phrase("Agent profiles", language), language) + "\n".join(filter(None, ordered))


def block(
    title: str, lines: list[str], total: int, language: str, remark: str = "", *, optional: bool = False
) -> str:
    if total > len(lines):
        lines = [*lines, "- " + phrase("… and {} more", language).format(f"{total - len(lines):,}")]
    if optional and not lines:
        return ""
    opening = f"{remark}\n\n" if remark and lines else ""
    return (
        f"## {phrase(title, language)}\n\n{opening}" + "\n".join(lines or [phrase("None.", language)]) + "\n"
    )


def link_to(path: str) -> str:
    """Names come from guests: one that could be more than a link is shown as text."""
    link = f"[[{path[:-3]}]]"
    if len(path) > _LONGEST_LINK or names.name_problem(path) or "`" in path or runnable_code(link):
        return inline(path[:_LONGEST_LINK])
    return link


def _line(path: str, remark: str = "") -> str:
    link = link_to(path)
    is_news = label_key(remark) not in ("", label_key(names.note_name(path)))
    return f"- {link} — {inline(remark[:_LONGEST_REMARK])}" if is_news else f"- {link}"
