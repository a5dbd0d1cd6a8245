"""The tree of commands."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from kbfleet.cli import (
    access,
    agent,
    demo,
    fleet,
    health,
    init,
    lab,
    node,
    secret,
    task,
    template,
    vault,
    workspace,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"kbfleet {version('kbfleet')}")
        raise typer.Exit


@app.callback()
def kbfleet(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """One shared Markdown memory for AI agents in Proxmox VMs.

    Example: kbfleet init, then kbfleet doctor, then kbfleet apply
    """


_COMMANDS: tuple[Callable[..., None], ...] = (
    init.init,
    health.doctor,
    fleet.plan,
    fleet.apply,
    health.status,
    health.verify,
    secret.usage,
    access.ssh,
    fleet.spares,
    fleet.destroy,
    fleet.pull,
    access.token,
    access.inventory,
    init.schema,
    demo.demo,
)
for command in _COMMANDS:
    app.command()(command)
for group in (workspace, agent, node, task, secret, vault, template, lab):
    app.add_typer(group.app, name=group.__name__.rpartition(".")[2])
