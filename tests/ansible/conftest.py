import os
import subprocess
import sys

import pytest

from tests.support.collection import install_collection


@pytest.fixture(scope="session")
def collections(tmp_path_factory):
    return install_collection(tmp_path_factory.mktemp("collections"))


@pytest.fixture
def ansible(collections, tmp_path):
    """Runs one of Ansible's commands outside the checkout, where only the installed collection is found."""

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "ansible", *map(str, arguments)],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
            | {"ANSIBLE_COLLECTIONS_PATH": str(collections), "ANSIBLE_PIPELINING": "true"},
            input="",
            capture_output=True,
            encoding="utf-8",
        )

    return run
