---
# With their work undone, the roles report it under --check, leave it undone, then redo it once.
verifier:
  options:
    k: test_roles
scenario:
  # destroy has no playbook. It only makes Molecule forget an earlier run, after which it would skip prepare.
  test_sequence: [destroy, prepare, check, side_effect, converge, idempotence, verify]
