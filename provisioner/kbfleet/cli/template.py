"""kbfleet template."""

import typer

from kbfleet.cli.changing import AllowOption, OnlyOption, run_change
from kbfleet.cli.common import DEFAULT_FILE, FileOption, JsonOption, YesOption, open_fleet

app = typer.Typer(help="Build the VM template, and move agents onto it.", no_args_is_help=True)


@app.command()
def build(
    file: FileOption = DEFAULT_FILE,
    yes: YesOption = False,
    allow: AllowOption = None,
    json: JsonOption = False,
) -> None:
    """Build the current template on every node now, so that the next agent need not wait for it.

    Example: kbfleet template build --yes
    """
    from kbfleet import changes

    with open_fleet(file) as fleet:
        run_change(fleet, changes.build_template(), yes=yes, allow=allow, json=json)


@app.command()
def rollout(
    only: OnlyOption = "",
    file: FileOption = DEFAULT_FILE,
    yes: YesOption = False,
    allow: AllowOption = None,
    json: JsonOption = False,
) -> None:
    """Rebuild the agents made from an older template, one canary first. Their disks are lost.

    Example: kbfleet template rollout --only acme
    """
    from kbfleet import changes

    with open_fleet(file) as fleet:
        run_change(fleet, changes.roll_out_template(only), yes=yes, allow=allow, json=json)
