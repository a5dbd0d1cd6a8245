"""Arguments shared by the `vault` and `task` commands."""

from typing import Annotated

import typer

TIME_HELP = "10m, 2h, 3d, or a local time such as '2026-03-16 10:30'"

WorkspaceArgument = Annotated[str, typer.Argument(help="The workspace.")]
PathArgument = Annotated[str, typer.Argument(help="A note or a folder. By default, the whole vault.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and do nothing.")]
