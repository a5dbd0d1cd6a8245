"""A vault on disk: its files, lock, settings, journal and spool."""
