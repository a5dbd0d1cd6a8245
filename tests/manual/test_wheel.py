"""The wheel holds all that an installed kbfleet reads, and asks for no test tool."""

import subprocess
import sys
import zipfile

from uv import find_uv_bin

from kbfleet.util.digests import source_files
from tests.support.fleet_text import ROOT

PLACES = {
    "provisioner/kbfleet": "kbfleet",
    **{f"packages/{name}": name for name in ("kbvault", "kbnode", "kbguest", "kbwire", "kblab")},
    **{name: f"kbfleet/data/{name}" for name in ("ansible", "roles", "templates")},
}


def test_the_wheel_is_whole(tmp_path):
    build = [find_uv_bin(), "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        metadata = wheel.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    wanted = {
        f"{inside}/{file.relative_to(ROOT / folder)}"
        for folder, inside in PLACES.items()
        for file in source_files(ROOT / folder)
    }
    assert wanted - names == set()
    needs = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert [
        line for line in needs if any(tool in line for tool in ("pytest", "molecule", "hypothesis"))
    ] == []
