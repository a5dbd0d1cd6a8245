---
# The playbook changes nothing on a fleet that has been applied, and the machines keep every promise.
scenario:
  test_sequence: [syntax, converge, idempotence, verify]
