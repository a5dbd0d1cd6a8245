"""kbfleet task: giving tasks to agents, and the record of them."""

from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet, read_input
from kbfleet.cli.output import console, error_console, print_json, print_table
from kbfleet.cli.vault.options import WorkspaceArgument
from kbvault.text.terminal import safe_lines

if TYPE_CHECKING:
    from kbfleet.vaults import AgentTask, TaskEntry

app = typer.Typer(
    help="Give tasks to agents, and record them in _workspace/task-history.md.", no_args_is_help=True
)

SummaryOption = Annotated[str, typer.Option(help="A few lines about the task.")]
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]


@app.command()
def run(
    workspace: WorkspaceArgument,
    agent: Annotated[str, typer.Argument(help="The agent whose program does the task.")],
    prompt: Annotated[str, typer.Argument(help="What to do, or - to read it from standard input.")],
    detach: Annotated[bool, typer.Option("--detach", help="Print the id, and do not wait.")] = False,
    timeout: Annotated[str, typer.Option(help="The time limit, such as 30m or 2h.")] = "1h",
    task_id: Annotated[
        str | None, typer.Option("--id", help="Your own id for it. The same id never runs twice.")
    ] = None,
    resume: Annotated[str, typer.Option(metavar="ID", help="Go on from this task's conversation.")] = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Have an agent's program do a task, and print its answer. Exits 1 unless the task is done.

    Example: kbfleet task run research scout "Survey the NFS options" --timeout 30m
    """
    from kbwire.programs import MAX_PROMPT_BYTES

    prompt = read_input("The prompt", MAX_PROMPT_BYTES) if prompt == "-" else prompt
    with open_fleet(file) as fleet:
        task = fleet.tasks.run(
            workspace, agent, prompt, detach=True, timeout=timeout, task_id=task_id, resume=resume
        )
        if detach:
            print_json(task) if json else print(task.id)
            return
        if task.ended is None:
            error_console.print(
                f"It goes on if you leave. To come back: kbfleet task wait {workspace} {task.id}"
            )
        _show_end(fleet.tasks.wait(workspace, task.id), json)


@app.command()
def wait(
    workspace: WorkspaceArgument,
    task_id: IdArgument,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Wait for a task's end, and print its answer. Exits 1 unless the task is done.

    Example: kbfleet task wait research job-42
    """
    with open_fleet(file) as fleet:
        _show_end(fleet.tasks.wait(workspace, task_id), json)


@app.command("list")
def list_tasks(
    workspace: WorkspaceArgument,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 50,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """List a workspace's tasks, newest first.

    Example: kbfleet task list research
    """
    from kbfleet.vaults.times import shown

    with open_fleet(file) as fleet:
        tasks = fleet.tasks.list(workspace, limit=limit)
    if json:
        print_json(tasks)
    elif tasks:
        rows = ((t.id, t.agent, shown(t.started), t.outcome, f"{t.tokens:,}", t.title) for t in tasks)
        print_table(("Id", "Agent", "Started", "Outcome", "Tokens", "Task"), rows)
    else:
        console.print(f"{workspace} has had no task yet.")


@app.command()
def logs(
    workspace: WorkspaceArgument,
    task_id: IdArgument,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the task ends.")] = False,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Print what a task's program has printed.

    Example: kbfleet task logs research job-42 --follow
    """
    with open_fleet(file) as fleet:
        pieces = fleet.tasks.logs(workspace, task_id, follow=follow)
        if json:
            print_json({"id": task_id, "log": "".join(pieces)})
            return
        for piece in pieces:
            print(piece, end="", flush=True)


@app.command()
def cancel(
    workspace: WorkspaceArgument,
    task_id: IdArgument,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Stop a task that is running or waiting.

    Example: kbfleet task cancel research job-42
    """
    with open_fleet(file) as fleet:
        task = fleet.tasks.cancel(workspace, task_id)
    print_json(task) if json else console.print(f"Task {task.id}: {task.outcome}.")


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
    """Record the start of a task that you run by other means, and print its id.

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


def _show_end(task: "AgentTask", json: bool) -> None:
    if json:
        print_json(task)
    else:
        if task.answer:
            print(safe_lines(task.answer), flush=True)
        error_console.print(safe_lines(f"Task {task.id}: {task.outcome}, {task.tokens:,} tokens."))
    if task.without_vault:
        error_console.print("Its program could not reach the vault. Run `kbfleet status` to see why.")
    if task.outcome != "done":
        raise typer.Exit(1)


def _show(entry: "TaskEntry", json: bool) -> None:
    if json:
        print_json(entry)
        return
    if not entry.added:
        error_console.print(f"This {entry.event} was already recorded.")
    print(entry.id)
