---
# The guest roles, on a Debian container that runs systemd and has no network.
ansible:
  executor:
    args:
      ansible_playbook: ["--inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory.yml"]
  cfg:
    inventory:
      host_pattern_mismatch: ignore  # the playbook's first play is for nodes
verifier:
  directory: ../../tests/container
  options:
    ansible-inventory: ${MOLECULE_SCENARIO_DIRECTORY}/inventory.yml
scenario:
  test_sequence: [destroy, create, converge, idempotence, verify, destroy]
