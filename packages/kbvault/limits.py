"""The stated limits of notes and answers."""

MAX_NOTE_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 16  # folders above a note
MAX_TRASH_DEPTH = MAX_DEPTH + 2  # a deleted note keeps its path, below .trash/TIME/
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 1024
MAX_FRONTMATTER_CHARACTERS = 32 * 1024
MAX_FRONTMATTER_DEPTH = 20
MAX_INLINE_MARKUP = 30_000  # tags, links, brackets and code spans that are read to index a note
MAX_RESULT_CHARACTERS = 7000
LOCK_SECONDS = 20.0
CALL_SECONDS = 40.0  # under the 60 s after which the least patient client gives up
