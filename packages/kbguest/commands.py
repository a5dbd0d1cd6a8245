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
from kbwire.programs import READY_FILE, SETTINGS_PATH, TASKS_FOLDER, ProgramSettings


def set_up(options: argparse.Namespace) -> int:
    from kbguest.program_setup import configure
    from kbvault.clients import connect

    settings = _settings()
    connect.save([connect.plan_unattended(settings.program, partial(configure, settings))])
    return DONE


def work(options: argparse.Namespace) -> int:
    from kbguest.tasks import worker

    worker.work(
        Path(options.records or TASKS_FOLDER),
        _settings_path().with_name(READY_FILE),
        _settings,
        load_locations(),
    )
    return DONE


def remind(options: argparse.Namespace) -> int:
    hook.remind(is_quiet=options.quiet)
    return DONE


def _settings_path() -> Path:
    return Path(os.environ.get("KB_PROGRAM") or SETTINGS_PATH)


def _settings() -> ProgramSettings:
    path = _settings_path()
    try:
        return ProgramSettings.from_dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise BadRequest(f"Cannot read {path}: {error}. Set the agent's `program`, and apply.") from None
