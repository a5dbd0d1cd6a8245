"""The arguments and help of `kb`. A command's handler is imported only when it runs."""

import argparse
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from kbvault import __version__
from kbvault.clients import CLIENT_NAMES
from kbvault.command import DONE
from kbvault.command.parsing import Parser, add_command, add_folder, run_handler
from kbvault.errors import Unavailable
from kbvault.tools.registry import TOOLS, Tool

_EXIT_STATUS = "exit status: 0 done, 1 failed or nothing changed, 2 bad usage, 3 ill health"
_CONNECT_EXAMPLES = """kb connect claude-code codex --vault ~/notes
  kb connect hermes --vault ~/notes --unattended
  kb connect codex --remove

exit status: 0 done, 1 failed, 2 bad usage or a bad file, 3 --check found something to change"""
_MEANING_COMMANDS = {
    "on": ("fetch the model, turn hybrid search on, and embed the notes", "--model OWNER/NAME"),
    "off": ("go back to keywords alone", "--vault ~/kb"),
    "status": ("say whether search by meaning works, and how much is embedded", "--vault ~/kb --json"),
}
# Each adds its own commands, where it is installed.
_OTHER_PACKAGES = ("kbnode", "kbguest")


def run(arguments: list[str]) -> int:
    parser, commands = build_parser()
    match arguments:
        case ["connect", *rest]:  # its clients may stand among its options, which no sub-parser allows
            return run_handler(commands["connect"], partial(commands["connect"].parse_intermixed_args, rest))
        case ["keeper" | "gateway" | "tasks" as name, *_] if name not in commands:
            raise Unavailable(f"`kb {name}` is installed on nodes only. Run this on the vault's node.")
    return run_handler(parser, partial(parser.parse_args, arguments))


def build_parser(*, for_completion: bool = False) -> tuple[Parser, dict[str, Parser]]:
    """Build the parser, and return it with that of each command."""
    parser = Parser(
        prog="kb",
        description="A folder of Markdown notes as a memory for agents.",
        epilog=f"example:\n  kb init ~/kb && kb connect claude-code --vault ~/kb\n\n{_EXIT_STATUS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"kb {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    add = partial(add_command, commands)

    init = add(
        "init", "make a vault, or complete a folder", "kb init ~/kb --language fr", "kbvault.cli.serving.init"
    )
    add_folder(init, "directory")
    init.add_argument("--language", choices=("en", "fr"), help="of the folders' names (default: en)")
    _add_json(init)

    for tool in TOOLS.values():
        _add_tool(
            add(tool.command.name, tool.command.summary, tool.command.example, "kbvault.cli.tools.run"), tool
        )

    tidy = add(
        "tidy", "show or do the upkeep of todos and projects", "kb tidy ~/kb --apply", "kbvault.cli.tidy.run"
    )
    add_folder(tidy, "directory", nargs="?", help="the same as --vault")
    tidy.add_argument("--apply", action="store_true", help="make the changes; without it, only show the diff")
    _add_vault(tidy)
    _add_json(tidy)

    _add_vault(
        add("serve", "serve a vault over MCP on stdio", "kb serve --vault ~/kb", "kbvault.cli.serving.serve")
    )
    service = add(
        "service",
        "hold one index for every `kb serve` on this machine",
        "kb service --vault ~/kb --socket ~/.cache/kb.sock",
        "kbvault.cli.serving.service",
    )
    probe = add(
        "probe", "check that the service reaches its vault", "kb probe --json", "kbvault.cli.serving.probe"
    )
    for command in (service, probe):
        _add_vault(command)
        command.add_argument(
            "--socket", metavar="PATH", help="default: $KB_SOCKET, or the machine's settings"
        )
    _add_json(probe)

    connect = add(
        "connect", "register the server with an agent program", _CONNECT_EXAMPLES, "kbvault.cli.connect.run"
    )
    # argparse would refuse an empty list of clients as a wrong choice.
    _add_connect(connect, CLIENT_NAMES if for_completion else None)
    for package in filter(find_spec, _OTHER_PACKAGES):
        import_module(f"{package}.arguments").add_commands(commands)
    _add_meaning(add("meaning", "turn search by meaning on or off, on this computer", "kb meaning on", ""))
    completion = add(
        "completion", "print shell completion", 'eval "$(kb completion bash)"', "kbvault.cli.parser.complete"
    )
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))
    return parser, dict(commands.choices)


def complete(options: argparse.Namespace) -> int:
    import shtab

    print(shtab.complete(build_parser(for_completion=True)[0], options.shell))
    return DONE


def _add_tool(command: Parser, tool: Tool) -> None:
    command.set_defaults(tool=tool, force=False)
    for argument in tool.arguments:
        name, help_text = argument.name, argument.help or None
        flag = "--" + name.replace("_", "-")
        if argument.in_shell == "words":
            command.add_argument(name, nargs="*", metavar=name.upper(), help="words, a phrase or a question")
        elif argument.in_shell == "stdin":
            command.add_argument(flag, metavar="TEXT", help="default: standard input")
        elif argument.required:
            command.add_argument(name, metavar=name.upper(), help=help_text or ", ".join(argument.choices))
        elif argument.kind is bool:
            command.add_argument(flag, action="store_true", help=help_text)
        else:
            command.add_argument(flag, type=argument.kind, choices=argument.choices or None, help=help_text)
    if tool.command.has_force:
        command.add_argument(
            "--force", action="store_true", help="drop text unread, in place of --expected-version"
        )
    _add_vault(command)
    _add_json(command)


def _add_connect(command: Parser, choices: tuple[str, ...] | None) -> None:
    add = command.add_argument
    add(
        "clients",
        nargs="*",
        type=_client_name,
        choices=choices,
        metavar="CLIENT",
        help=", ".join(CLIENT_NAMES),
    )
    add_folder(command, "--vault", help="the folder of notes (default: $KB_VAULT, or this machine's vault)")
    add(
        "--unattended",
        action=argparse.BooleanOptionalAction,
        help="let the agent call the vault's tools without a prompt, or take that back",
    )
    add("--remove", action="store_true", help="take the entry out of the named clients")
    add("--only", action="store_true", help="also take the entry out of every client that is not named")
    add("--check", action="store_true", help="say what would change, and write nothing")
    _add_json(command)


def _add_meaning(parser: Parser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, example) in _MEANING_COMMANDS.items():
        command = add_command(
            commands, name, summary, f"kb meaning {name} {example}", "kbvault.cli.meaning.run"
        )
        if name == "on":
            command.add_argument(
                "--model", help="a hub name or a folder (default: the last one, or one for English)"
            )
        _add_vault(command)
        _add_json(command)


def _add_vault(command: Parser) -> None:
    add_folder(command, "--vault", help="default: $KB_VAULT, or the machine's settings")
    add_folder(command, "--cache", help="for the index (default: $KB_CACHE, or ~/.cache/kbvault)")


def _add_json(command: Parser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _client_name(word: str) -> str:
    if word.lower() in CLIENT_NAMES:
        return word.lower()
    from difflib import get_close_matches

    close = get_close_matches(word.lower(), CLIENT_NAMES, n=1)
    guess = f" (did you mean {close[0]}?)" if close else ""
    raise argparse.ArgumentTypeError(f"unknown client {word!r}{guess}; choose from {', '.join(CLIENT_NAMES)}")
