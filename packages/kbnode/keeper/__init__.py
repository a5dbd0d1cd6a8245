"""The keeper: one sandboxed service per workspace that guards its vault and remembers every version."""
