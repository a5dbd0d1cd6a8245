class ModuleDocFragment:
    DOCUMENTATION = """
options:
  path:
    description: The fleet file. By default E(KBFLEET_FILE), or else C(fleet.yml) beside the playbook.
    type: path
  allow:
    description: Consents, among V(firewall), V(sdn), V(nfsv3), V(mass-removal) and V(stale-file).
    type: list
    elements: str
    default: []
  executable:
    description: The C(kbfleet) command. By default, the one beside Python or on the path.
    type: path
attributes:
  check_mode:
    description: Plans the change, and fails where a real run would be refused.
    support: full
  diff_mode:
    description: Shows the edit to the fleet file and the steps of the plan.
    support: full
requirements: [kbfleet]
notes:
  - Run it where you would run C(kbfleet), which is usually on C(localhost).
"""
