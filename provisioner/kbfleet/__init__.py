"""One shared Markdown memory for AI agents in Proxmox VMs. Start with `Fleet.open`."""

import importlib
from typing import TYPE_CHECKING

from kbfleet.errors import KbfleetError

if TYPE_CHECKING:
    from kbfleet.fleet import Fleet
    from kbfleet.plan.model import Plan
    from kbfleet.progress import Event, Report
    from kbfleet.status import Status

__all__ = ["Event", "Fleet", "KbfleetError", "Plan", "Report", "Status"]

_HOMES = {
    "Event": "progress",
    "Fleet": "fleet",
    "Plan": "plan.model",
    "Report": "progress",
    "Status": "status",
}


def __getattr__(name: str) -> object:
    """Imported on first use, so that `kbfleet --help` and shell completion stay quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'kbfleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kbfleet.{_HOMES[name]}"), name)
