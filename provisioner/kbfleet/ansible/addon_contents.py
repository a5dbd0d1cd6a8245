"""What the archive of an agent program, or of the gateway's libraries, is made from."""

from pathlib import Path

from kbfleet.ansible.bundle import SOURCE
from kbfleet.resources import render
from kbfleet.util.digests import digest_of
from kbwire.programs import PROGRAMS

GATEWAY = "gateway"
_GATEWAY_TRIAL = """#!/usr/bin/python3 -IS
import os, sys
sys.path.append(os.path.join(os.path.dirname(__file__), "lib"))
import aiohttp.web, msgspec.json
"""


def lock_of(name: str) -> Path:
    if name == GATEWAY:
        return SOURCE / "kbnode/gateway/requirements.lock"
    return Path(__file__).with_name("locks") / f"{name}.lock"


def addon_digest(name: str) -> str:
    return digest_of(lock_of(name).read_text(), scripts_of(name))


def scripts_of(name: str) -> dict[str, str]:
    if name == GATEWAY:
        return {"trial": _GATEWAY_TRIAL}
    command = f"bin/{PROGRAMS[name].command}"
    return {
        command: render("guest/program.j2", program=PROGRAMS[name]),
        "trial": f'#!/bin/sh\nexec "${{0%/*}}/{command}" --version\n',
    }
