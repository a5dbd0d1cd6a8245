"""A person's own copy of a vault, kept in step with it over SSH."""

from kbfleet.vaults.sync.engine import SyncResult, sync
from kbfleet.vaults.sync.folder import LocalFolder
from kbfleet.vaults.sync.remote import Address, Remote

__all__ = ["Address", "LocalFolder", "Remote", "SyncResult", "sync"]
