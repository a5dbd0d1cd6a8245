---
# With their work undone, the roles report it under --check, leave it undone, then redo it once.
verifier:
  options:
    k: test_roles
scenario:
  test_sequence: [prepare, check, side_effect, converge, idempotence, verify]
