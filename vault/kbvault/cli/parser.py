"""The arguments and help of `kb`."""

import argparse
import io
import sys
from importlib import import_module
from typing import NamedTuple

from kbvault import __version__
from kbvault.cli import BAD_USAGE, DELEGATED
from kbvault.tools.registry import TOOLS


class ToolCommand(NamedTuple):
    """A tool as a command: its required arguments are positional, the others are options."""

    tool: str
    summary: str
    example: str


TOOL_COMMANDS = {
    "search": ToolCommand(
        "search_notes", "find notes", 'kb search "nfs timeout" --folder fixes --vault ~/kb'
    ),
    "list": ToolCommand("list_notes", "list notes, latest first", "kb list --tag deploy --limit 10"),
    "read": ToolCommand("read_note", "print a note or a section", 'kb read nfs-timeout --section "Cause"'),
    "write": ToolCommand(
        "write_note",
        "create or change a note",
        'echo "- [ ] renew the key" | kb write todo/ops.md --mode append',
    ),
    "delete": ToolCommand("delete_note", "move a note to the trash", "kb delete issues/duplicate.md"),
    "move": ToolCommand(
        "move_note", "move a note and rewrite links to it", "kb move draft.md skills/deploy.md"
    ),
    "tags": ToolCommand(
        "list_tags", "list tags with their counts", "kb tags --path fixes/nfs-timeout.md --json"
    ),
    "links": ToolCommand("get_links", "show a note's links and backlinks", "kb links nfs-timeout --depth 2"),
    "resume": ToolCommand(
        "resume_project", "show where a project stands", "kb resume apollo --scope deployment"
    ),
}
_EXIT_STATUS = "exit status: 0 done, 1 failed or nothing changed, 2 bad usage, 3 ill health"


def run(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser, _ = build_parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help(sys.stderr)
        return BAD_USAGE
    module, function = options.handler
    return int(getattr(import_module(f"kbvault.cli.{module}"), function)(options))


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The parser, and that of each command."""
    parser = argparse.ArgumentParser(
        prog="kb",
        description="A folder of Markdown notes as a memory for agents.",
        epilog=f"example:\n  kb init ~/kb && kb connect claude-code --vault ~/kb\n\n{_EXIT_STATUS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"kb {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(name: str, summary: str, example: str, handler: tuple[str, str]) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(handler=handler)
        return command

    init = add(
        "init", "make a vault, or complete a folder", "kb init ~/kb --language fr", ("serving", "init")
    )
    init.add_argument("directory", metavar="DIR")
    init.add_argument("--language", choices=("en", "fr"), help="of the folders' names (default: en)")
    _add_json(init)
    for name, (tool, summary, example) in TOOL_COMMANDS.items():
        command = add(name, summary, example, ("tools", "run"))
        _add_tool_arguments(command, tool)
        _add_vault(command)
        _add_json(command)
    tidy = add("tidy", "show or do the upkeep of todos and projects", "kb tidy ~/kb --apply", ("tidy", "run"))
    tidy.add_argument("directory", nargs="?", metavar="DIR", help="the same as --vault")
    tidy.add_argument("--apply", action="store_true", help="make the changes; without it, only show the diff")
    _add_vault(tidy)
    _add_json(tidy)
    _add_vault(add("serve", "serve a vault over MCP on stdio", "kb serve --vault ~/kb", ("serving", "serve")))
    service = add(
        "service",
        "hold one index for every `kb serve` on this machine",
        "kb service --vault ~/kb --socket ~/.cache/kb.sock",
        ("serving", "service"),
    )
    probe = add("probe", "check that the service reaches its vault", "kb probe --json", ("serving", "probe"))
    for command in (service, probe):
        _add_vault(command)
        command.add_argument(
            "--socket", metavar="PATH", help="default: $KB_SOCKET, or the machine's settings"
        )
    _add_json(probe)
    for name, (_, summary) in DELEGATED.items():
        commands.add_parser(name, help=summary)
    completion = add(
        "completion", "print shell completion", 'eval "$(kb completion bash)"', ("completion", "run")
    )
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser, dict(commands.choices)


def _add_tool_arguments(command: argparse.ArgumentParser, tool: str) -> None:
    command.set_defaults(tool=tool)
    for argument in TOOLS[tool].arguments:
        flag, help_text = "--" + argument.name.replace("_", "-"), argument.description or None
        if argument.name == "query":
            command.add_argument("query", nargs="+", metavar="QUERY", help="words, a phrase or a question")
        elif argument.name == "content":
            command.add_argument("--content", metavar="TEXT", help="default: standard input")
        elif argument.required:
            command.add_argument(argument.name, metavar=argument.name.upper(), help=help_text)
        elif argument.kind is bool:
            command.add_argument(flag, action="store_true", help=help_text)
        else:
            command.add_argument(flag, type=argument.kind, choices=argument.choices or None, help=help_text)


def _add_vault(command: argparse.ArgumentParser) -> None:
    command.add_argument("--vault", metavar="DIR", help="default: $KB_VAULT, or the machine's settings")
    command.add_argument(
        "--cache", metavar="DIR", help="for the index (default: $KB_CACHE, or ~/.cache/kbvault)"
    )


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
