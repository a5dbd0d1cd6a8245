"""kbfleet task: the record of what each agent was asked to do."""

from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet
from kbfleet.cli.output import error_console, print_json
from kbfleet.cli.vault.options import WorkspaceArgument

if TYPE_CHECKING:
    from kbfleet.vaults import TaskEntry

app = typer.Typer(help="Record tasks in a workspace's _workspace/task-history.md.", no_args_is_help=True)

SummaryOption = Annotated[str, typer.Option(help="A few lines about the task.")]


@app.command()
def start(
    workspace: WorkspaceArgument,
    agent: Annotated[str, typer.Argument(help="The agent that does the task.")],
    title: Annotated[str, typer.Argument(help="The task, in one line.")],
    task_id: Annotated[
        str | None, typer.Option("--id", help="Your own id for it. With one, a retry adds nothing twice.")
    ] = None,
    summary: SummaryOption = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Record the start of a task, and print its id.

    Example: kbfleet task start research scout "Survey the NFS options" --id job-42
    """
    _show(open_fleet(file).tasks.start(workspace, agent, title, task_id=task_id, summary=summary), json)


@app.command()
def finish(
    workspace: WorkspaceArgument,
    task_id: Annotated[str, typer.Argument(metavar="ID", help="The id that `start` printed.")],
    outcome: Annotated[str, typer.Option(help="A word or two, such as done, failed or cancelled.")] = "done",
    summary: SummaryOption = "",
    agent: Annotated[str, typer.Option(help="Only if the start was not recorded.")] = "",
    title: Annotated[str, typer.Option(help="Only if the start was not recorded.")] = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Record the end of a task.

    Example: kbfleet task finish research job-42 --outcome done --summary "NFS 4.2 it is."
    """
    tasks = open_fleet(file).tasks
    _show(tasks.finish(workspace, task_id, outcome=outcome, summary=summary, agent=agent, title=title), json)


def _show(entry: "TaskEntry", json: bool) -> None:
    if json:
        print_json(entry)
        return
    if not entry.added:
        error_console.print(f"This {entry.event} was already recorded.")
    print(entry.id)
