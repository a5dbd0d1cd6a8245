"""`kbfleet init` and `kbfleet schema`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kbfleet.cli.access import show_token_commands
from kbfleet.cli.options import DEFAULT_FILE, FileOption
from kbfleet.cli.output import console, print_json


def init(
    file: FileOption = DEFAULT_FILE,
    name: Annotated[str, typer.Option(help="The fleet's name, which is also its pool's.")] = "agents",
    url: Annotated[
        str | None, typer.Option(help="The Proxmox API. Its port is 8006 unless given, as in HOST:443.")
    ] = None,
    node: Annotated[list[str] | None, typer.Option(help="A node's name. Repeat it for a cluster.")] = None,
    fingerprint: Annotated[str | None, typer.Option(help="The API certificate's SHA-256.")] = None,
    image_url: Annotated[str | None, typer.Option(help="A Debian 13 cloud image, in qcow2 format.")] = None,
    checksum: Annotated[str | None, typer.Option(help="The image's SHA-512 or SHA-256.")] = None,
    nameserver: Annotated[list[str] | None, typer.Option(help="A DNS server for VMs. Up to three.")] = None,
    storage: Annotated[str, typer.Option(help="The Proxmox storage for VM disks.")] = "local-lvm",
) -> None:
    """Write a commented fleet file, and print the commands that make its API token.

    It never overwrites a file and makes no network request.

    Example: kbfleet init --name studio --url pve.example.org --node pve --nameserver 192.168.1.1
    """
    # These are slow to import, and not needed for --help.
    from kbfleet.config import addresses, starter, values
    from kbfleet.config.schema import StorageConfig

    given = starter.Answers(name, url, node, fingerprint, image_url, checksum, nameserver, storage)
    answers = given.checked()
    text = starter.write_starter(file, answers)
    console.print(f"Wrote {file}.")
    if url and f":{addresses.API_PORT}" not in url and (advice := addresses.port_advice(answers.url or "")):
        console.print(advice)
    console.print()
    show_token_commands(answers.name, answers.storage, StorageConfig().images)
    _print_next_steps(file, text, values.PLACEHOLDER)


def schema() -> None:
    """Print the fleet file's JSON Schema, for editors.

    Example: kbfleet schema > fleet.schema.json
    """
    from kbfleet.config.json_schema import fleet_schema

    print_json(fleet_schema())


def _print_next_steps(file: Path, text: str, placeholder: str) -> None:
    option = "" if file == DEFAULT_FILE else f" -f {shlex.quote(str(file))}"
    steps = [
        "Put the token, as FULL-TOKENID=VALUE, in the variable KBFLEET_TOKEN or in a `token_file`.",
        "Check that `ssh root@NODE` lets you in with your key, so that the node's host key is known.",
        f"Run `kbfleet doctor{option}`, then `kbfleet apply{option}`.",
    ]
    if marked := [str(number) for number, line in enumerate(text.splitlines(), 1) if placeholder in line]:
        steps.insert(0, f"Replace {placeholder} on line{'s' if marked[1:] else ''} {', '.join(marked)}.")
    console.print("\nNext:")
    for number, step in enumerate(steps, 1):
        console.print(f"  {number}. {step}")
