"""`kbfleet init` and `kbfleet schema`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from kbfleet.cli.access import show_token_commands
from kbfleet.cli.options import DEFAULT_FILE, FileOption, console, print_json
from kbfleet.errors import KbfleetError, UsageError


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
    from kbfleet.config import addresses, values
    from kbfleet.config.schema import MAX_NAMESERVERS, StorageConfig
    from kbfleet.config.starter import starter_text

    def read(option: str, check: Callable[[str], object], value: str) -> str:
        try:
            return str(check(values.text_of(value)))
        except ValueError as error:
            raise UsageError(f"{option}: {error}") from None

    def read_all(option: str, check: Callable[[str], object], given: list[str] | None) -> list[str]:
        words = [word for value in given or [] for word in value.split(",")]
        return list(dict.fromkeys(read(option, check, word) for word in words)) or [values.PLACEHOLDER]

    name = read("--name", values.check_name, name)
    if name[0].isdigit():
        raise UsageError("--name: Proxmox may refuse a pool that starts with a digit.", "Put a letter first.")
    storage = read("--storage", values.check_identifier, storage)
    nameservers = read_all("--nameserver", addresses.check_nameserver, nameserver)
    if len(nameservers) > MAX_NAMESERVERS:
        raise UsageError("--nameserver: There are too many.", hint=f"Give at most {MAX_NAMESERVERS}.")
    api_url = url and read("--url", addresses.check_api_url, url)
    text = starter_text(
        {
            "name": name,
            "url": api_url,
            "nodes": read_all("--node", values.check_identifier, node),
            "fingerprint": fingerprint and read("--fingerprint", values.check_fingerprint, fingerprint),
            "image_url": image_url and read("--image-url", addresses.check_image_url, image_url),
            "checksum": checksum and read("--checksum", values.check_checksum, checksum),
            "nameservers": nameservers,
            "storage": storage,
        }
    )
    _create(file, text)

    console.print(f"Wrote {file}.")
    if url and api_url and f":{addresses.API_PORT}" not in url and (advice := addresses.port_advice(api_url)):
        console.print(advice)
    console.print()
    show_token_commands(name, storage, StorageConfig().images)
    _print_next_steps(file, text, values.PLACEHOLDER)


def schema() -> None:
    """Print the fleet file's JSON Schema, for editors.

    Example: kbfleet schema > fleet.schema.json
    """
    from kbfleet.config.json_schema import fleet_schema

    print_json(fleet_schema())


def _create(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        raise UsageError(f"{file} already exists.", hint="Edit it, or name another file with -f.") from None
    except OSError as error:
        raise KbfleetError(
            f"Cannot write {file}: {error.strerror}.", hint="Name a file in a folder that you can write to."
        ) from None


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
