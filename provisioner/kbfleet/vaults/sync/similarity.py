"""Recognising renames among the notes that vanished and those that appeared. Pure functions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import pairwise

from kbvault.markdown.encoding import decode
from kbvault.store.files import split
from kbvault.text.normalize import name_key

Reader = Callable[[list[str]], Iterable[bytes | None]]
"""Gives the content of each path in turn, or None."""

COMPARED_BYTES = 16 * 1024
# Words that more new notes share come from a template. Passing over them also keeps the search linear.
_MOST_SHARING = 10
_LEAST_KEPT = 0.6
_LEAST_KEPT_UNDER_THE_SAME_NAME = 0.3
_LEAST_SHARE_OF_THE_NEW = 0.25


def find_renames(
    gone: Mapping[str, str], new: Mapping[str, str], read_gone: Reader, read_new: Reader
) -> dict[str, str]:
    """Pair old paths with new ones: by spelling, then by equal text, then by similar text.

    `gone` and `new` map paths to blob ids.
    """
    blobs = {**gone, **new}
    left, right = set(gone), set(new)
    renames = {}

    def pair(old: str, path: str) -> None:
        renames[old] = path
        left.remove(old)
        right.remove(path)

    keys: list[Callable[[str], object]] = [
        name_key,
        lambda path: (blobs[path], *path.split("/")[-2:]),
        lambda path: (blobs[path], split(path)[1]),
        blobs.get,
    ]
    for key in keys:
        alike = defaultdict(list)
        for path in sorted(right, reverse=True):
            alike[key(path)].append(path)
        for old in sorted(left):
            if candidates := alike.get(key(old)):
                pair(old, candidates.pop())
    if left and right:
        for _score, old, path in sorted(_similar(sorted(left), sorted(right), read_gone, read_new))[::-1]:
            if old in left and path in right:
                pair(old, path)
    return renames


def find_folder_renames(
    renames: Mapping[str, str], before: Collection[str], after: Collection[str]
) -> dict[str, str]:
    """Find the outermost folders that have no note left, and most of whose notes went to one new folder."""
    sizes = Counter(folder for path in before for folder in folders_of(path))
    remaining = {folder for path in after for folder in folders_of(path)}
    votes: Counter[tuple[str, str]] = Counter()
    for old, new in renames.items():
        for pair in zip(folders_of(old), folders_of(new), strict=False):
            votes[pair] += 1
            if split(pair[0])[1] != split(pair[1])[1]:
                break
    found: dict[str, str] = {}
    targets = set()
    for (old, new), count in sorted(votes.items()):
        is_new = new not in sizes and new not in targets
        is_outermost = not any(folder in found for folder in folders_of(old))
        if old not in remaining and is_new and is_outermost and 2 * count > sizes[old]:
            found[old] = new
            targets.add(new)
    return found


def folders_of(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, the innermost first."""
    while path := split(path)[0]:
        yield path


def _similar(
    gone: list[str], new: list[str], read_gone: Reader, read_new: Reader
) -> Iterator[tuple[float, str, str]]:
    holders = defaultdict(list)
    for path, content in zip(new, read_new(new), strict=True):
        for words in _word_pairs(content):
            holders[words].append(path)
    sizes = Counter(path for paths in holders.values() if len(paths) <= _MOST_SHARING for path in paths)
    for old, content in zip(gone, read_gone(gone), strict=True):
        own = [
            paths for words in _word_pairs(content) if len(paths := holders.get(words, [])) <= _MOST_SHARING
        ]
        for path, shared in Counter(path for paths in own for path in paths).items():
            same_name = split(old)[1] == split(path)[1]
            kept, share = shared / len(own), shared / sizes[path]
            least = _LEAST_KEPT_UNDER_THE_SAME_NAME if same_name else _LEAST_KEPT
            if kept >= least and share >= _LEAST_SHARE_OF_THE_NEW:
                yield kept + share + same_name, old, path


def _word_pairs(content: bytes | None) -> set[tuple[str, str]]:
    lines = name_key(decode((content or b"")[:COMPARED_BYTES]).text).splitlines()
    return {words for line in lines for words in pairwise(["", *line.split()])}
