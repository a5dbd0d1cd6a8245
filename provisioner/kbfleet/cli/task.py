"""kbfleet task: giving tasks to agents, and the record of them."""

import re
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, open_fleet, read_input
from kbfleet.cli.output import console, error_console, print_json, print_table
from kbfleet.cli.vault.options import WorkspaceArgument
from kbfleet.errors import KbfleetError, UsageError
from kbvault.text.formatting import counted
from kbvault.text.terminal import safe_lines

if TYPE_CHECKING:
    from kbfleet.fleet import Fleet
    from kbfleet.vaults import AgentTask, TaskEntry

app = typer.Typer(help="Give tasks to agents, follow them, and get their results.", no_args_is_help=True)

_PAUSE_POLL_SECONDS = 2
SummaryOption = Annotated[str, typer.Option(help="A few lines about the task.")]
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]


@app.command()
def run(
    context: typer.Context,
    workspace: WorkspaceArgument,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[AGENT] PROMPT",
            help="With no agent, the first that is free takes it. A prompt of - is read from standard input.",
        ),
    ],
    repo: Annotated[
        str,
        typer.Option(metavar="PATH", help="A checkout to send, or SERVICE:PATH to clone. Either takes @REF."),
    ] = "",
    inputs: Annotated[
        list[Path] | None,
        typer.Option("--file", help="A file or a folder to start from. Repeat it for more."),
    ] = None,
    budget: Annotated[int | None, typer.Option(metavar="TOKENS", help="A cap for this task.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the id, and do not wait.")] = False,
    timeout: Annotated[str, typer.Option(help="The time limit, such as 30m or 2h.")] = "1h",
    task_id: Annotated[
        str | None, typer.Option("--id", help="Your own id for it. The same id never runs twice.")
    ] = None,
    resume: Annotated[str, typer.Option(metavar="ID", help="Go on from this task's conversation.")] = "",
    file: Annotated[
        Path, typer.Option("--fleet", "-f", envvar="KBFLEET_FILE", help="The fleet file.")
    ] = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Have an agent's program do a task, and print its answer. Exits 1 unless the task is done.

    Example: kbfleet task run acme --repo . --id fix-1 "Make the failing test pass"
    """
    from kbwire.tasks import MAX_PROMPT_BYTES

    if len(words) > 2:
        raise UsageError(f"There are {len(words)} words after the workspace.", "Put the prompt in quotes.")
    # As in every other command, --file may name the fleet file, which is then no input.
    fleets = list(filter(_is_fleet_file, inputs or ()))
    source = context.get_parameter_source("file")
    fleets += [file] if source and source.name == "COMMANDLINE" else []
    if len({path.resolve() for path in fleets}) > 1:
        raise UsageError(
            f"{fleets[0]} is a fleet file, which no task is sent.", "Name one fleet file, with -f."
        )
    file, files = [*fleets, file][0], [path for path in inputs or () if path not in fleets]
    if words[-1] == "-":
        words = [*(words[:-1] or [""]), read_input("The prompt", MAX_PROMPT_BYTES)]
    with open_fleet(file) as fleet:
        task = fleet.tasks.run(
            workspace,
            *words,
            detach=True,
            timeout=timeout,
            task_id=task_id,
            resume=resume,
            repo=repo,
            files=files,
            budget=budget,
        )
        _show_notices(task.notices)
        if detach:
            print_json(task) if json else print(task.id)
            return
        if task.ended is None:
            error_console.print(
                f"It goes on if you leave. To come back: kbfleet task wait {workspace} {task.id}"
            )
        _wait(fleet, workspace, task.id, json, shown=task.notices)


@app.command()
def get(
    workspace: WorkspaceArgument,
    task_id: IdArgument,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print its repository's changes, for git apply.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save what it left in $KB_OUT there.")
    ] = None,
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Print a task's record or its patch, or save its files. Its VM need not run.

    Example: kbfleet task get acme fix-1 --patch | git apply
    """
    with open_fleet(file) as fleet:
        task = fleet.tasks.get(workspace, task_id)
        changes = fleet.tasks.patch(workspace, task_id) if patch else None
        saved = fleet.tasks.save_files(workspace, task_id, out) if out else None
    if json:
        # Git writes binary files as text, but leaves a text file's bytes as they are.
        more = {} if changes is None else {"patch": changes.decode(errors="surrogateescape")}
        print_json(asdict(task) | more | (asdict(saved) if saved else {}))
        return
    if changes is not None:
        _print_bytes(changes)
        _show_notices([] if changes else [f"Task {task.id} changed nothing."])
    if saved:
        _show_notices([f"Left out {one.path}: {one.reason}." for one in saved.left_out])
        error_console.print(f"Saved {counted(len(saved.files), 'file')} in {out}.")
    if not (patch or out):
        _show_record(task)
    elif task.outcome != "done":
        _show_notices([f"Task {task.id}: {task.outcome}, so its work may be unfinished."])
    _show_notices(task.notices)


@app.command()
def events(
    workspace: Annotated[str, typer.Argument(help="By default, all workspaces.")] = "",
    follow: Annotated[bool, typer.Option("--follow", help="Go on as changes come.")] = False,
    after: Annotated[
        str, typer.Option(metavar="CURSOR", help="Begin after the event with this cursor.")
    ] = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = True,
) -> None:
    """Print one JSON line for each change of a task's state, oldest first.

    Example: kbfleet task events acme --follow
    """
    with open_fleet(file) as fleet:
        for event in fleet.tasks.events(workspace, follow=follow, after=after):
            print(dumps(vars(event)), flush=True)


@app.command()
def pause(
    workspace: WorkspaceArgument,
    agent: Annotated[str, typer.Argument(help="By default, all its agents.")] = "",
    duration: Annotated[
        str, typer.Option("--for", help="How long, once none runs. 0s ends the pause.")
    ] = "15m",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Start no new task for a time, and wait for the running ones, so that a VM can be stopped.

    Example: kbfleet task pause acme builder --for 10m
    """
    shown: Sequence[str] = ()
    with open_fleet(file) as fleet:
        fleet.tasks.pause(workspace, agent, duration=duration)
        while duration not in ("0", "0s") and (running := fleet.tasks.pause(workspace, agent, duration="1m")):
            if running != shown:
                error_console.print(f"Waiting for {', '.join(shown := running)}.")
            time.sleep(_PAUSE_POLL_SECONDS)
        fleet.tasks.pause(workspace, agent, duration=duration)
    print_json({"paused": duration}) if json else console.print(f"No new task starts for {duration}.")


@app.command()
def release(
    workspace: WorkspaceArgument,
    task_id: Annotated[str, typer.Argument(metavar="ID", help="By default, all that are held.")] = "",
    file: FileOption = DEFAULT_FILE,
    json: JsonOption = False,
) -> None:
    """Queue the tasks that are held, such as those that were waiting in a restored backup.

    Example: kbfleet task release acme
    """
    with open_fleet(file) as fleet:
        count = fleet.tasks.release(workspace, task_id)
    print_json({"released": count}) if json else console.print(f"Queued {counted(count, 'held task')}.")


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
        _wait(fleet, workspace, task_id, json)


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
        if json:
            print_json({"id": task_id, "log": "".join(fleet.tasks.logs(workspace, task_id, follow=follow))})
        elif sys.stdout.isatty():
            for text in fleet.tasks.logs(workspace, task_id, follow=follow):
                print(text, end="", flush=True)
        else:
            for data in fleet.tasks.raw_logs(workspace, task_id, follow=follow):
                _print_bytes(data)
        _show_notices(fleet.tasks.get(workspace, task_id).notices)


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


def _is_fleet_file(path: Path) -> bool:
    from kbfleet.config.file import read_fleet_text

    with suppress(KbfleetError):
        text = read_fleet_text(path) if path.is_file() else ""
        return all(
            re.search(rf"(?m)(^|[{{,]) *\"?{key}\"? *:", text) for key in ("proxmox", "nodes", "ssh", "image")
        )
    return False


def _wait(fleet: "Fleet", workspace: str, task_id: str, json: bool, shown: Collection[str] = ()) -> None:
    task = fleet.tasks.wait(workspace, task_id)
    if json:
        print_json(task)
    else:
        is_text = "\ufffd" not in task.answer or "answer" not in task.results
        _print_bytes(task.answer.encode() if is_text else fleet.tasks.read(workspace, task_id, "answer"))
        error_console.print(safe_lines(f"Task {task.id}: {task.outcome}, {task.tokens:,} tokens."))
    _show_notices([notice for notice in task.notices if notice not in shown])
    if task.without_vault:
        error_console.print("Its program could not reach the vault. Run `kbfleet status` to see why.")
    if task.outcome != "done":
        raise typer.Exit(1)


def _print_bytes(data: bytes) -> None:
    """A pipe gets what the VM sent, byte for byte. A terminal gets nothing that it would act on."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
    elif data:
        print(safe_lines(data.decode(errors="replace").removesuffix("\n")))
    sys.stdout.flush()


def _show_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        error_console.print(safe_lines(notice))


def _show_record(task: "AgentTask") -> None:
    from kbfleet.vaults.times import shown

    facts = {
        "Task": f"{task.id}: {task.title}",
        "Outcome": task.outcome,
        "Agent": task.agent,
        "Queued": shown(task.started),
        "Began": task.began and shown(task.began),
        "Ended": task.ended and shown(task.ended),
        "Tokens": f"{task.tokens:,}",
        "Commit": task.commit,
        "Results": ", ".join(f"{part} ({size:,} bytes)" for part, size in task.results.items()),
        "Read": ", ".join(task.read),
        "Written": ", ".join(task.written),
    }
    lines = [f"{name + ':':<9}{value}" for name, value in facts.items() if value]
    print(safe_lines("\n".join([*lines, "", task.answer]).rstrip()))


def _show(entry: "TaskEntry", json: bool) -> None:
    if json:
        print_json(entry)
        return
    if not entry.added:
        error_console.print(f"This {entry.event} was already recorded.")
    print(entry.id)
