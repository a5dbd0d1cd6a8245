"""On notes whose tasks are known beforehand: only finished tasks leave, whole, and no line changes parent."""

import random
import re

import pytest

from kbvault.markdown.note import parse_note
from kbvault.memory.rules import lifetimes, tasks
from kbvault.memory.rules.items import list_items
from kbvault.store.settings import MemorySettings, VaultSettings
from tests.vault.memory.outlines import Outline

TOKEN = re.compile(r"tok\d+k")
SEEDS = range(300)


def tidied(outline, is_project):
    """The live note, and the text that left it."""
    if not is_project:
        data, archived = lifetimes.without_done_todos(outline.text.encode(), "DAY")
        return data.decode(), archived
    settings = VaultSettings(memory=MemorySettings(project_max_lines=1))
    live, _, past = (
        lifetimes.compressed(outline.text.encode(), "DAY", settings).decode().partition("## History")
    )
    return live, past


def marked_lines(text, tokens):
    lines = text.removeprefix("\ufeff").splitlines()
    return [line for line in lines if (token := TOKEN.search(line)) and token[0] in tokens]


@pytest.mark.parametrize("is_project", [False, True])
def test_exactly_the_finished_tasks_leave_and_each_line_keeps_its_parent(is_project):
    moved = 0
    for seed in SEEDS:
        outline = Outline(random.Random(seed), is_project=is_project)
        leaving = [one for one in outline.tasks if one.is_finished and one.is_clear and not one.open_tokens]
        gone = {token for task in leaving for token in task.tokens}
        staying = set(TOKEN.findall(outline.text)) - gone
        live, archived = tidied(outline, is_project)

        # Whole tasks are gone, and the rest is as it was, in order and indent: so is every parent.
        assert marked_lines(live, staying | gone) == marked_lines(outline.text, staying), seed
        batches = [batch.partition("\n") for batch in re.split(r"(?m)^#+ DAY", archived)[1:]]
        filed = [
            (token, tuple(TOKEN.findall(title)))
            for title, _, text in batches
            for token in TOKEN.findall(text)
        ]
        assert filed == [(token, task.groups) for task in leaving for token in task.tokens], seed
        old, new = (
            [line.lstrip("#") for line in marked_lines(text, gone)] for text in (outline.text, archived)
        )
        assert new == old, seed
        moved += len(leaving)
    assert moved > len(SEEDS)


def test_every_open_task_is_listed_and_no_line_of_a_finished_one():
    for seed in SEEDS:
        outline = Outline(random.Random(seed), is_project=False)
        found = tasks.open_todos(list_items(parse_note(outline.text.removeprefix("\ufeff"))))
        shown = {token for _, item in found for token in TOKEN.findall(item.line)}
        for task in outline.tasks:
            if task.open_tokens:
                assert {task.tokens[0], *task.open_tokens} <= shown, seed
            elif task.is_finished:
                assert shown.isdisjoint(task.tokens), seed
