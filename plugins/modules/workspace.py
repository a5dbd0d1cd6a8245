#!/usr/bin/python
from ..module_utils.command import assignments, converge, new_module

DOCUMENTATION = """
module: workspace
short_description: Create, change or remove a workspace
description: Edits the fleet file, and applies that workspace alone.
author: The kbfleet authors
extends_documentation_fragment: kbfleet.fleet.common
options:
  name:
    description: The workspace's name.
    type: str
    required: true
  state:
    description: V(absent) destroys its VMs and archives its vault.
    choices: [present, absent]
    default: present
  agents:
    description: Agents that it must have. Any others stay.
    type: list
    elements: str
    default: []
  settings:
    description: Its keys in the fleet file. Those that are not given stay as they are.
    type: dict
    default: {}
  delete_vault:
    description: With O(state=absent), erase its notes, history, usage and archives. This cannot be undone.
    type: bool
    default: false
"""

EXAMPLES = """
- name: Give a customer a workspace
  kbfleet.fleet.workspace:
    name: acme
    agents: [assistant]
    settings: {language: fr, vault_size: 2G}
"""

RETURN = """
steps:
  description: The plan, as in C(kbfleet plan --json).
  returned: success
  type: list
  elements: dict
notices:
  description: What is worth knowing, and stops nothing.
  returned: success
  type: list
  elements: str
outcomes:
  description: The result and the time of each step.
  returned: changed, outside check mode
  type: list
  elements: dict
"""


def main() -> None:
    module = new_module(
        name={"type": "str", "required": True},
        agents={"type": "list", "elements": "str", "default": []},
        settings={"type": "dict", "default": {}},
        delete_vault={"type": "bool", "default": False},
    )
    options = module.params
    if options["state"] == "present":
        agents = [f"--agent={agent}" for agent in options["agents"]]
        command = ["create", "--update", *agents, *assignments(options["settings"])]
    else:
        command = ["remove", "--missing-ok", *(["--delete-vault"] if options["delete_vault"] else [])]
    converge(module, ["workspace", *command], options["name"])


if __name__ == "__main__":
    main()
