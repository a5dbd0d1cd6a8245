"""Where things are in a vault. English and French folder names mean the same everywhere."""

from functools import lru_cache

from kbvault.text.normalize import label_key

WORKSPACE_FOLDER = "_workspace"
TASK_HISTORY = f"{WORKSPACE_FOLDER}/task-history"  # a note, and the folder of its older entries
OBSIDIAN_FOLDER = ".obsidian"
TRASH_FOLDER = ".trash"
PLATFORM_STATE = ".kb"
# No agent can write in these, so the guard has nothing to check there.
PLATFORM_FOLDERS = (WORKSPACE_FOLDER, OBSIDIAN_FOLDER, PLATFORM_STATE)
INDEX_PAGE = "_workspace/index.md"
PROFILES_PAGE = "_workspace/profiles.md"
REVIEW_PAGE = "_workspace/review.md"
FORMAT_FILE = ".kb/format"
SETTINGS_FILE = ".kb/settings.json"
LOCK_FILE = ".kb/lock"
JOURNAL_FOLDER = ".kb/journal"
JOURNAL_FILE = ".kb/journal/changes"
SPOOL_FOLDER = ".kb/spool"
HOLD_FOLDER = f"{PLATFORM_STATE}/hold"  # what the guard has taken, until it is copied to the quarantine
FORMAT_VERSION = 1
TRASH_TIME_FORMAT = "%Y%m%dT%H%M%SZ"

# Each kind of folder is known by its English name.
_FRENCH = {
    "skills": "competences",
    "memories": "souvenirs",
    "feedback": "retours",
    "lessons-learned": "lecons-apprises",
    "issues": "problemes",
    "fixes": "correctifs",
    "projects": "projets",
    "todo": "a-faire",
    "agents": "agents",
    "archive": "archive",
}
_SYNONYMS = {
    "memoires": "memories",
    "lecons": "lessons-learned",
    "todos": "todo",
    "archives": "archive",
    "archived": "archive",
}
_KINDS = {label_key(name): kind for kind, french in _FRENCH.items() for name in (kind, french)} | _SYNONYMS
SKELETON_KINDS = ("skills", "memories", "feedback", "lessons-learned", "issues", "fixes", "projects", "todo")


def is_platform(path: str) -> bool:
    return path.partition("/")[0] in PLATFORM_FOLDERS


def folder_name(kind: str, language: str) -> str:
    """Return the name under which a kind of folder is created."""
    return _FRENCH[kind] if language == "fr" else kind


@lru_cache(maxsize=1024)
def folder_kind(name: str) -> str | None:
    """Return a folder's kind: `projects` for `Projets` or `📁 projects`, None for one with no set meaning."""
    return _KINDS.get(label_key(name))


def kind_of(path: str) -> str | None:
    """Return the kind of the top folder that holds a note."""
    top, slash, _ = path.partition("/")
    return folder_kind(top) if slash else None


def in_archive_folder(path: str) -> bool:
    return any(folder_kind(name) == "archive" for name in path.split("/")[:-1])
