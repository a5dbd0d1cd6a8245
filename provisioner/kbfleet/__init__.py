"""One shared Markdown memory for AI agents in Proxmox VMs. Start with `Fleet.open`."""

import importlib
from typing import TYPE_CHECKING

from kbfleet.errors import KbfleetError

if TYPE_CHECKING:
    from kbfleet.engine.events import Event, Report
    from kbfleet.engine.plan.steps import Plan
    from kbfleet.fleet import Fleet
    from kbfleet.status import Status

__all__ = ["Event", "Fleet", "KbfleetError", "Plan", "Report", "Status"]

_HOMES = {
    "Event": "engine.events",
    "Fleet": "fleet",
    "Plan": "engine.plan.steps",
    "Report": "engine.events",
    "Status": "status",
}


def __getattr__(name: str) -> object:
    """Imported on first use, so that `kbfleet --help` and shell completion stay quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'kbfleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kbfleet.{_HOMES[name]}"), name)
