"""Which of a note's items are open, which may move, and which only a reader can judge."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from kbvault.memory.rules import states
from kbvault.memory.rules.items import Item

_TASK_KINDS = ("heading", "bullet", "line")
_OVER = ("ticked", "cancelled", "struck")


class Task(NamedTuple):
    item: Item
    headings: tuple[str, ...]  # those above it, the note's title aside


def done_todos(items: list[Item]) -> Iterator[Task]:
    """Yield the done tasks of a todo note, those whose extent is unclear included. Steps are no tasks."""
    for item, groups in _outermost(items, lambda heading: heading.kind == "group"):
        is_listed_as_done = item.state == "unmarked" and bool(groups) and groups[-1].state == "checkmarked"
        is_done = item.state in ("ticked", "checkmarked") or is_listed_as_done
        if is_done and item.kind in _TASK_KINDS and not item.holds_open:
            yield _task(item, groups)


def finished_entries(items: list[Item]) -> Iterator[Task]:
    """Yield the entries of a project note that are finished beyond doubt."""

    def only_groups(heading: Item) -> bool:
        return heading.kind == "group" or heading.state not in ("open", *_OVER)

    for item, groups in _outermost(items, only_groups):
        if item.kind in _TASK_KINDS and _is_over(item) and not item.holds_open and not item.is_unclear:
            yield _task(item, groups)


def perhaps_finished(items: list[Item]) -> list[Item]:
    """Return the entries that look finished in some way, and have nothing open beneath them."""
    found = []
    for item in items:
        if item.state not in ("unmarked", "open") and not item.holds_open:
            found.append(item)
        elif item.state != "open" or item.is_heading:
            found += perhaps_finished(item.children)
    return found


def open_todos(items: list[Item], depth: int = 0, *, bullets_count: bool = True) -> list[tuple[int, Item]]:
    """Return the open tasks with their depth. A parent is there for the sake of its open steps.

    An unmarked bullet is a todo too, unless it details another or stands under a finished heading.
    """
    found = []
    for item in items:
        is_unfinished = item.state in ("open", "unmarked", "partly_struck")
        if item.kind == "group":
            is_live = is_unfinished and bullets_count and not states.names_finished_group(item.line)
            is_live = is_live or states.names_open_group(item.line)
            if item.state == "open":
                found += [
                    (depth, one) for one in item.children if one.kind == "group" and not _has_tasks(one)
                ]
            found += open_todos(item.children, depth, bullets_count=is_live)
        elif item.holds_open or (
            bullets_count and is_unfinished and (item.kind in _TASK_KINDS or _has_tasks(item))
        ):
            lists_todos = bullets_count and is_unfinished and item.kind != "bullet"
            found += [(depth, item), *open_todos(item.children, depth + 1, bullets_count=lists_todos)]
    return found


def _has_tasks(item: Item) -> bool:
    return any(child.kind in _TASK_KINDS for child in item.children)


def _is_over(item: Item) -> bool:
    """What is not struck beneath a struck line may be what replaces it."""
    return item.state in _OVER and (item.state != "struck" or all(map(_is_over, item.children)))


def _outermost(
    items: list[Item], only_groups: Callable[[Item], bool], groups: tuple[Item, ...] = ()
) -> Iterator[tuple[Item, tuple[Item, ...]]]:
    for item in items:
        if item.is_heading and only_groups(item):
            yield from _outermost(item.children, only_groups, (*groups, item))
        else:
            yield item, groups


def _task(item: Item, groups: tuple[Item, ...]) -> Task:
    return Task(item, tuple(group.line for group in groups if not group.is_title))
