"""The collection, as it is once built and installed."""

import json
import re
from importlib.metadata import version

import yaml

from kbfleet.resources import PLAYBOOK, ROLES
from kbfleet.util.digests import digest_folder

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


def test_each_module_documents_the_options_that_it_takes(ansible, tmp_path):
    manual = json.loads(ansible("doc", "--json", *(f"kbfleet.fleet.{name}" for name in MODULES)).stdout)
    for name, page in manual.items():
        refusal = ansible("adhoc", "localhost", "-m", name, "-a", "bad=1 name=x workspace=x").stdout
        taken = re.search(r"Supported parameters include: (.*)\.", refusal)[1].split(", ")
        assert sorted(page["doc"]["options"]) == taken
    assert len(manual) == len(MODULES)


def test_its_code_imports_only_ansibles_bsd_licensed_module_api(collections):
    code = "".join(path.read_text() for path in (collections / INSIDE / "plugins").rglob("*.py"))
    assert set(re.findall(r"(?m)^\s*(?:from|import) (ansible\S*)", code)) == {"ansible.module_utils.basic"}
