import os
import subprocess
import sys

from tests.support.fleet_text import ROOT


def install_collection(folder):
    """Builds the collection and installs its archive. Returns the path for ANSIBLE_COLLECTIONS_PATH."""

    def galaxy(*arguments):
        command = [sys.executable, "-m", "ansible", "galaxy", "collection", *arguments]
        environment = os.environ | {"LC_ALL": "C.UTF-8"}
        subprocess.run(command, cwd=folder, env=environment, input=b"", capture_output=True, check=True)

    galaxy("build", ROOT)
    galaxy("install", "--offline", "--force", "-p", folder, *folder.glob("kbfleet-fleet-*.tar.gz"))
    return folder
