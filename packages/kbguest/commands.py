"""`kb program`, which kbfleet runs on a VM as the agent's user. Each command imports only what it needs."""

import argparse
import json
import os
from functools import partial
from pathlib import Path

from kbguest import hook
from kbvault.command import DONE
from kbvault.errors import BadRequest
from kbvault.store.locations import load_locations
from kbwire.programs import SETTINGS_PATH, ProgramSettings


def set_up(options: argparse.Namespace) -> int:
    from kbguest.program_setup import configure
    from kbvault.clients import connect

    settings = _settings()
    connect.save([connect.plan_unattended(settings.program, partial(configure, settings))])
    return DONE


def run_task(options: argparse.Namespace) -> int:
    from kbguest.runner import TaskRunner

    TaskRunner(Path(options.folder), _settings(), load_locations()).run()
    return DONE


def remind(options: argparse.Namespace) -> int:
    hook.remind(is_quiet=options.quiet)
    return DONE


def _settings() -> ProgramSettings:
    path = Path(os.environ.get("KB_PROGRAM") or SETTINGS_PATH)
    try:
        return ProgramSettings.from_dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise BadRequest(f"Cannot read {path}: {error}. Set the agent's `program`, and apply.") from None
