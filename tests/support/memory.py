"""Shortcuts for the tests of upkeep."""

import os
import time

from kbvault.memory.upkeep.tidy import tidy
from kbvault.store.files import VaultDir
from kbvault.store.settings import MemorySettings, VaultSettings

NOW = 1_800_000_000
TODAY = "2027-01-15"
PROJECT = (
    "# Apollo\n\n## Current state\nv1 is live\n\n## Operations\nmake deploy\n\n"
    "## Architecture\nthree tiers\n\n## History\nkickoff held\n"
)


def configure(vault, language="en", **thresholds):
    settings = VaultSettings(language=language, memory=MemorySettings(**thresholds))
    return vault.put({".kb/settings.json": settings.to_json()})


def run_tidy(vault, apply=True):
    with VaultDir(vault.root) as folder:
        return tidy(folder, apply=apply, now=NOW)


def backdate(vault, path, days):
    then = time.time() - days * 86400
    os.utime(vault.root / path, (then, then))
