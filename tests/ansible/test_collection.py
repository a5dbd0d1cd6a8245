"""The collection, as it is once built and installed."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files

import pytest
import yaml

from kbfleet.resources import PLAYBOOK, ROLES
from kbfleet.util.digests import digest_folder

pytestmark = pytest.mark.slow

INSIDE = "ansible_collections/kbfleet/fleet"
MODULES = ("agent", "fleet", "workspace")


def test_it_holds_the_wheels_roles_and_playbook_and_none_of_the_rest(collections):
    installed = collections / INSIDE
    folders = {path.name for path in installed.iterdir() if path.is_dir()}
    assert folders == {"ansible", "docs", "meta", "playbooks", "plugins", "roles"}
    for source in (ROLES, PLAYBOOK.parent):
        assert digest_folder(installed / source.name) == digest_folder(source)
    manifest = json.loads((installed / "MANIFEST.json").read_text())
    assert manifest["collection_info"]["version"] == version("kbfleet")


def test_its_playbooks_and_the_example_of_each_role_find_what_they_name(ansible, tmp_path):
    plays = []
    for role in sorted(ROLES.iterdir()):
        (example,) = re.findall(r"```yaml\n(.*?)```", (role / "README.md").read_text(), re.DOTALL)
        plays += yaml.safe_load(example)
        assert plays[-1]["roles"][-1]["role"] == f"kbfleet.fleet.{role.name}"
        spec = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]
        assert plays[-1]["roles"][-1].get("vars", {}).keys() <= spec.get("options", {}).keys()
        assert yaml.safe_load((role / "meta/main.yml").read_text())["galaxy_info"]["license"] == "Apache-2.0"
    (tmp_path / "examples.yml").write_text(json.dumps(plays))
    done = ansible(
        "playbook", "--syntax-check", "examples.yml", "kbfleet.fleet.site", "kbfleet.fleet.first_task"
    )
    assert done.returncode == 0, done.stderr


def test_ansibles_own_check_of_the_modules_asks_only_for_its_licence(collections, tmp_path):
    """What `ansible-test sanity --test validate-modules` runs, without the environment that it downloads."""
    checker = files("ansible_test") / "_util/controller/sanity/validate-modules/validate.py"
    options = ["--format=json", "--arg-spec", "--collection", INSIDE]
    paths = [f"plugins/modules/{name}.py" for name in MODULES]
    done = subprocess.run(
        [sys.executable, "-B", checker, *options, f"--collection-version={version('kbfleet')}", *paths],
        cwd=collections / INSIDE,
        env={"HOME": str(tmp_path), "LC_ALL": "C.UTF-8", "ANSIBLE_COLLECTIONS_PATH": str(collections)},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.stdout, done.stderr
    found = {
        path: [problem["code"] for problem in report["errors"] + report["warnings"]]
        for path, report in json.loads(done.stdout).items()
    }
    assert found == {path: ["missing-gplv3-license"] for path in paths}


def test_its_code_imports_only_ansibles_bsd_licensed_module_api(collections):
    code = "".join(path.read_text() for path in (collections / INSIDE / "plugins").rglob("*.py"))
    assert set(re.findall(r"(?m)^\s*(?:from|import) (ansible\S*)", code)) == {"ansible.module_utils.basic"}
