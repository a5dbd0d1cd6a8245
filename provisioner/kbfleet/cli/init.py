"""`kbfleet init` and `kbfleet schema`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kbfleet.cli.access import show_token_commands
from kbfleet.cli.options import DEFAULT_FILE, FileOption, YesOption
from kbfleet.cli.output import console, print_json
from kbfleet.errors import UsageError

IMAGE_MIRROR = "https://cloud.debian.org/images/cloud/trixie"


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
    storage: Annotated[
        str, typer.Option(help="The Proxmox storage for VM disks. By default local-lvm.")
    ] = "",
    ssh: Annotated[
        str | None, typer.Option(metavar="[USER@]HOST[:PORT]", help="Ask this node for what is not given.")
    ] = None,
    host_key: Annotated[str | None, typer.Option(help="That node's SSH host key, if it is unknown.")] = None,
    create_token: Annotated[
        bool, typer.Option("--create-token", help="Make the API token on that node, and store it.")
    ] = False,
    image_mirror: Annotated[str, typer.Option(help="Where --ssh looks for Debian's images.")] = IMAGE_MIRROR,
    yes: YesOption = False,
) -> None:
    """Write a commented fleet file, and make its API token or print the commands that do.

    It never overwrites a file. Without --ssh it makes no network request.

    Example: kbfleet init --name studio --ssh pve.example.org --create-token
    """
    # These are slow to import, and not needed for --help.
    from kbfleet.config import addresses, starter, values
    from kbfleet.config.schema import StorageConfig

    answers = starter.Answers(
        name, url, node, fingerprint, image_url, checksum, nameserver, storage
    ).checked()
    if ssh is not None:
        from kbfleet.cli.init_from_node import init_from_node

        answers, text = init_from_node(file, answers, ssh, host_key, image_mirror, create_token, yes)
    elif create_token or host_key:
        raise UsageError("--create-token and --host-key need --ssh.", "Name the node with it.")
    else:
        answers = answers._replace(storage=answers.storage or StorageConfig().vms)
        text = starter.write_starter(file, answers)
        console.print(f"Wrote {file}.")
    if url and f":{addresses.API_PORT}" not in url and (advice := addresses.port_advice(answers.url or "")):
        console.print(advice)
    steps = []
    if not create_token:
        console.print()
        vms, images = answers.storage or values.PLACEHOLDER, answers.image_storage or StorageConfig().images
        show_token_commands(answers.name, vms, images)
        steps.append(
            "Put the token, as FULL-TOKENID=VALUE, in the variable KBFLEET_TOKEN or in a `token_file`."
        )
    if ssh is None:
        steps.append(
            "Check that `ssh root@NODE` lets you in with your key, so that the node's host key is known."
        )
    _print_next_steps(file, text, values.PLACEHOLDER, steps)


def schema() -> None:
    """Print the fleet file's JSON Schema, for editors.

    Example: kbfleet schema > fleet.schema.json
    """
    from kbfleet.config.json_schema import fleet_schema

    print_json(fleet_schema())


def _print_next_steps(file: Path, text: str, placeholder: str, steps: list[str]) -> None:
    option = "" if file == DEFAULT_FILE else f" -f {shlex.quote(str(file))}"
    steps = [*steps, f"Run `kbfleet doctor{option}`, then `kbfleet apply{option}`."]
    if marked := [str(number) for number, line in enumerate(text.splitlines(), 1) if placeholder in line]:
        steps.insert(0, f"Replace {placeholder} on line{'s' if marked[1:] else ''} {', '.join(marked)}.")
    console.print("\nNext:")
    for number, step in enumerate(steps, 1):
        console.print(f"  {number}. {step}")
