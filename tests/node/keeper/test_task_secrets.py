"""A task's texts reach `_workspace/` without secrets."""

import pytest

from kbfleet.errors import KbfleetError
from kbvault.markdown.credentials import REMOVED
from tests.support.keys import token


def test_a_stored_task_is_shown_without_a_secret_that_was_not_known_then(site):
    site.tasks.start("lab", "alpha", "Deploy")
    tasks = site.keeper.tasks
    tasks.rewrite(lambda entries: [one._replace(title=token(), summary=f"Use {token()}") for one in entries])
    tasks.publish()
    assert [(one.title, one.summary) for one in tasks.entries()] == [(REMOVED, f"Use {REMOVED}")]
    assert token() not in (site.root / "_workspace/task-history.md").read_text()


def test_a_task_s_id_cannot_be_a_secret(site):
    with pytest.raises(KbfleetError, match="id holds a GitHub token"):
        site.tasks.start("lab", "alpha", "Deploy", task_id=token())
