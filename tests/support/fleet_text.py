"""Small fleet files for the tests of the loader and the edits."""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kbfleet.config.load import parse_fleet
from kbfleet.errors import FleetFileError

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "inventory" / "fleet.example.yml"
CHECKSUM = "ab" * 32


def public_key(seed):
    key = Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32).public_key()
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def fleet_text(rest="", **sections):
    """Six lines, in this order, that `sections` replace or follow. Then `rest`, from line 7."""
    lines = {
        "name": "studio",
        "proxmox": "{url: https://pve.example.org}",
        "nodes": "[pve]",
        "ssh": f"{{operators: {{admin: {public_key(1)}}}}}",
        "network": "{nameservers: [192.0.2.1]}",
        "image": f"{{url: https://images.example.org/debian.qcow2, checksum: {CHECKSUM}}}",
    } | sections
    return "".join(f"{key}: {value}\n" for key, value in lines.items()) + rest


def load(text, path=Path("fleet.yml")):
    return parse_fleet(text, path)


def problems(text):
    with pytest.raises(FleetFileError) as refusal:
        load(text)
    return [str(problem) for problem in refusal.value.problems]
