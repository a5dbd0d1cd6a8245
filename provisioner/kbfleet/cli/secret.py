"""kbfleet secret and kbfleet usage: the keys that the gateway holds, and what agents have used."""

import sys
from dataclasses import astuple
from typing import Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet, read_input
from kbfleet.cli.output import console, print_listing, print_result, print_table
from kbfleet.cli.vault.options import TIME_HELP
from kbfleet.errors import UsageError

app = typer.Typer(help="Set the keys that the gateway adds to agents' calls.", no_args_is_help=True)

ServiceArgument = Annotated[str, typer.Argument(help="anthropic, openai, gemini, or one of `services`.")]
WorkspaceOption = Annotated[str, typer.Option(help="For this workspace alone, in place of the fleet's key.")]


@app.command("set", context_settings={"allow_extra_args": True})
def set_secret(
    context: typer.Context,
    service: ServiceArgument,
    workspace: WorkspaceOption = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Set or rotate a service's key. It is read from standard input, or asked for.

    Example: kbfleet secret set anthropic < key.txt
    """
    from kbfleet.workflows.service_keys import check_names
    from kbwire.services import LONGEST_KEY

    if context.args:
        raise UsageError(
            "A key is never an argument, which other users and your shell's history can see.",
            "Give it on standard input, or run the command without it to be asked.",
        )
    with open_fleet(file) as fleet:
        check_names(fleet.config, service, workspace)
        if sys.stdin.isatty():
            key = typer.prompt(f"The key for {service}", hide_input=True, err=True)
        else:
            key = read_input("The key", LONGEST_KEY)
        stored = fleet.set_secret(service, key, workspace=workspace)
    nodes = ", ".join(stored.nodes)
    print_result(json, stored, f"The key of {service} for {workspace or 'the fleet'} is set on {nodes}.")


@app.command("list")
def list_secrets(file: FileOption = DEFAULT_FILE, json: JsonOption = False) -> None:
    """List the keys that are set, without their values.

    Example: kbfleet secret list
    """
    from kbfleet.vaults.times import shown

    with open_fleet(file) as fleet:
        keys = fleet.list_secrets()
    rows = [(key.service, key.workspace or "(all)", ", ".join(key.nodes), shown(key.changed)) for key in keys]
    print_listing(json, keys, ("Service", "Workspace", "Nodes", "Set"), rows, "No key is set.")


@app.command()
def remove(
    service: ServiceArgument,
    workspace: WorkspaceOption = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Delete a key from the nodes. A workspace that loses its own falls back on the fleet's.

    Example: kbfleet secret remove anthropic --workspace research
    """
    with open_fleet(file) as fleet:
        removed = fleet.remove_secret(service, workspace=workspace)
    print_result(json, removed, f"The key of {service} for {workspace or 'the fleet'} is removed.")


def usage(
    workspace: Annotated[str, typer.Argument(help="By default, all.")] = "",
    since: Annotated[str, typer.Option(help=f"From the day of: {TIME_HELP}.")] = "7d",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Show tokens, requests and refusals, by day (UTC) and agent, then each model's tokens by kind.

    Example: kbfleet usage research --since 30d
    """
    with open_fleet(file) as fleet:
        days = fleet.usage(workspace, since=since)
    columns = ("Day", "Agent", "Tokens", "Requests", "Refused calls", "Refused domains")
    rows = []
    for day in days:
        refused = _counts(day.refusals), _counts(day.refused_domains)
        rows.append((day.day, day.agent, f"{day.tokens:,}", day.requests, *refused))
    none = "No agent has used the gateway, or been refused a domain, in that time."
    print_listing(json, days, columns, rows, none)
    by_model = [
        (day.day, day.agent, model, *(f"{tokens:,}" for tokens in astuple(kinds)))
        for day in days
        for model, kinds in day.models.items()
    ]
    if by_model and not json:
        console.print()
        print_table(("Day", "Agent", "Model", "Input", "Cached", "Cache write", "Output"), by_model)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in sorted(counts.items())) or "-"
