"""The guard: watches the vault, and repairs, records or quarantines each change."""
