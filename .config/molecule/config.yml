---
# Shared by the scenarios in molecule/. Unless one says otherwise, it runs on the fleet that KBFLEET_FILE names.
prerun: false
ansible:
  cfg:
    defaults:
      host_key_checking: true
    inventory:
      host_pattern_mismatch: error
      any_unparsed_is_failed: true
  env:
    ANSIBLE_ROLES_PATH: ${MOLECULE_PROJECT_DIRECTORY}/roles
  executor:
    args:
      ansible_playbook: ["--inventory=${MOLECULE_PROJECT_DIRECTORY}/inventory/kbfleet"]
  playbooks:
    converge: ../../ansible/site.yml
verifier:
  name: testinfra
  directory: ../../tests/infra
  options:
    ansible-inventory: ${MOLECULE_PROJECT_DIRECTORY}/inventory/kbfleet
    junit-xml: ${MOLECULE_PROJECT_DIRECTORY}/build/testinfra-${MOLECULE_SCENARIO_NAME}.xml
    durations: "10"
    timeout: "900"
