"""kbfleet demo."""

import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.changing import Invocation
from kbfleet.cli.health import show_status, show_verdicts
from kbfleet.cli.options import open_fleet
from kbfleet.cli.output import console, live_steps
from kbfleet.errors import KbfleetError, UsageError
from kbfleet.util.text import printable

if TYPE_CHECKING:
    from kbfleet.fleet import Fleet

WRITER, COLLEAGUE, STRANGER = "atelier/alice", "atelier/bob", "labo/carol"
_DURATION = "With no KVM, this takes 5 to 15 minutes on two cores. The template is the longest step."
_REPORT_IT = "Please report this, with the output above."
_STORY_SUMMARY = (
    "From a bare node, kbfleet made a private network, a template, two vaults and three firewalled VMs.\n"
    "What alice learned, bob found. carol, in another workspace, could neither find nor mount it.\n"
    "bob got alice's fix for the same error, and not for one that only looked like it.\n"
    "The first free agent took a repository from the node's queue, and its patch came back."
)
_TASKS_SUMMARY = (
    "alice met an error and wrote the fix. bob pasted the same error, found the fix and rated it.\n"
    "Their VMs have no egress and hold no key. The programs were real; no real model was called."
)


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the lab running, to try things on.")] = False,
    version: Annotated[str, typer.Option(help="The Proxmox version to play: 8.4 or 9.")] = "9",
    program: Annotated[
        list[str] | None,
        typer.Option(help="Have this real agent program do two tasks. Name two for one on each VM."),
    ] = None,
) -> None:
    """Run the whole job on the lab: two workspaces, three VMs, one shared lesson. Needs root.

    Example: kbfleet demo --keep
    """
    from kbfleet import changes
    from kbfleet.demo import lab

    programs = _cast(program, is_lab_running=lab.status() is not None) if program else {}
    began, keep = time.monotonic(), keep or lab.status() is not None
    try:
        console.print(_DURATION)
        _heading("1. Starting the lab, a stand-in for Proxmox that boots real VMs")
        with live_steps(console) as say:
            file = lab.write_fleet_file(info := lab.start(version, say))
        if programs:
            lab.declare_programs(info, file, programs)
        with open_fleet(file) as fleet:
            for service in fleet.config.services:
                fleet.set_secret(service, lab.new_model_key())
            _heading("2. kbfleet apply")
            Invocation(fleet, yes=True, allow={"firewall", "sdn"}, json=False).run(changes.apply())
            _heading("3. Two tasks, with a scripted model" if programs else "3. One memory, three agents")
            if programs:
                _give_tasks(fleet)
            else:
                _tell_story(fleet)
                _show_look_alike(fleet)
            _heading("4. A repository goes in, and a patch comes out")
            _show_repair(fleet, by_model=bool(programs))
            _heading("5. kbfleet verify")
            with live_steps(console) as say:
                say("Trying each promise from inside the VMs")
                verdicts = fleet.verify()
            show_verdicts(verdicts)
            if not all(verdict.held for verdict in verdicts):
                raise KbfleetError("A promise is broken.", _REPORT_IT)
            _heading("6. kbfleet status")
            show_status(fleet.status())
    finally:
        if not keep:
            lab.stop(keep_logs=False)
    _sum_up(_TASKS_SUMMARY if programs else _STORY_SUMMARY, file if keep else None, time.monotonic() - began)


def _cast(names: list[str], *, is_lab_running: bool) -> dict[str, str]:
    from kbwire.programs import PROGRAMS

    if len(names) > 2 or not set(names) <= PROGRAMS.keys():
        raise UsageError("--program takes one or two known programs.", f"Choose from {', '.join(PROGRAMS)}.")
    if is_lab_running:
        raise UsageError("This demo needs a lab of its own.", "Stop the running one: `kbfleet lab down`.")
    return {"alice": names[0], "bob": names[-1]}


def _give_tasks(fleet: "Fleet") -> None:
    from kbfleet.demo.prompts import FIND_THE_FIX, FIX, MEET_THE_ERROR

    for agent, prompt in (("alice", MEET_THE_ERROR), ("bob", FIND_THE_FIX)):
        program = fleet.config.agent("atelier", agent).installed_program
        console.print(f'kbfleet task run atelier {agent} "{prompt.splitlines()[0]}" ({program})')
        task = fleet.tasks.run("atelier", agent, prompt)
        _quote(
            f"{task.outcome}, {task.tokens:,} tokens. The model quotes what its tools returned:", task.answer
        )
        if task.outcome != "done" or FIX not in (*task.read, *task.written):
            raise KbfleetError(f"{agent} did not use the vault.", _REPORT_IT)


def _heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _quote(title: str, answer: str) -> None:
    console.print(title)
    console.print(textwrap.indent("\n".join(map(printable, answer.splitlines())), "    "), style="dim")


def _tell_story(fleet: "Fleet") -> None:
    from kbfleet.demo.scenario import NOTE, QUERY, play_story

    story = play_story(fleet, WRITER, COLLEAGUE, STRANGER)
    _quote(f'{WRITER} calls write_note("{NOTE}")', story.written)
    _quote(
        f'{COLLEAGUE}, on another VM, calls search_notes("{QUERY}") ({story.seconds_to_find:.1f} s)',
        story.found,
    )
    _quote(f"{STRANGER}, in another workspace, makes the same search", story.stranger_found)
    _quote(f"{STRANGER}, as root, tries to mount that vault", story.stranger_mount_error)
    if NOTE in story.stranger_found or not story.stranger_mount_error:
        raise KbfleetError(f"{STRANGER} reached another workspace.", _REPORT_IT)


def _show_look_alike(fleet: "Fleet") -> None:
    from kbfleet.demo.look_alike import KNOWN_MODULE, OTHER_MODULE, meet_two_errors

    answers = meet_two_errors(fleet, WRITER, COLLEAGUE)
    _quote(f"\n{WRITER} fails to import {KNOWN_MODULE}, and saves the error with its fix", answers.written)
    _quote(f"{COLLEAGUE} fails in the same way, and searches for its traceback", answers.to_the_same_error)
    _quote(f"{COLLEAGUE} fails to import {OTHER_MODULE}, which has another cure", answers.to_the_look_alike)
    if not answers.are_told_apart:
        raise KbfleetError("The two errors were not told apart.", _REPORT_IT)


def _show_repair(fleet: "Fleet", *, by_model: bool) -> None:
    from kbfleet.demo.repair import REQUEST, have_it_repaired

    task_id = (
        f"fix-{len(fleet.tasks.list('atelier')) + 1}"  # the demo may be run again on a lab that was kept
    )
    console.print(f'kbfleet task run atelier --repo . --id {task_id} "{REQUEST}"')
    if not by_model:
        console.print("Here the agents' program is a shell, so the prompt goes on to spell the cure out.")
    repair = have_it_repaired(fleet, "atelier", task_id, by_model=by_model)
    _quote(f"kbfleet task get atelier {task_id} --patch | git apply", repair.patch)
    if (repair.outcome, repair.passed_before, repair.passes) != ("done", False, True):
        raise KbfleetError(f"The task is {repair.outcome}, and its patch did not mend the test.", _REPORT_IT)
    console.print("The test failed on this computer before, and passes now.")


def _sum_up(summary: str, file: Path | None, seconds: float) -> None:
    _heading(f"Done in {seconds // 60:.0f} min {seconds % 60:.0f} s")
    console.print(summary)
    if file:
        console.print(f"\nThe lab is still running. As root, with KBFLEET_FILE={file}, try:")
        for command in (
            "ssh bob -- kb search deploy",
            "vault log atelier",
            "agent add atelier/dan",
            "lab down",
        ):
            console.print(f"    kbfleet {command}")
    else:
        console.print("\nThe lab is gone again. Next, try:")
        console.print("    kbfleet demo --keep      the same, leaving the VMs to explore")
        console.print("    kbfleet init             a fleet file for your own Proxmox")
