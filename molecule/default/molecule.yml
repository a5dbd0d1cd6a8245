---
# With KBFLEET_FILE set: the playbook changes nothing on that fleet, and its machines keep every promise.
# Without it, the same on a lab that this scenario starts, builds from bare machines, and stops.
ansible:
  env:
    GIVEN_FLEET_FILE: "${KBFLEET_FILE}"
    KBFLEET_FILE: "${KBFLEET_FILE:-../../build/molecule-fleet.yml}"
  executor:
    args:
      ansible_playbook: ["--inventory=${MOLECULE_SCENARIO_DIRECTORY}/hosts"]
  playbooks:
    converge: converge.yml
scenario:
  test_sequence: [destroy, syntax, create, converge, idempotence, verify, destroy]
