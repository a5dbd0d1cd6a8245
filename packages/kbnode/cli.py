"""The `kb` command of a node, which has no command that searches or serves a vault."""

from functools import partial

from kbnode.arguments import add_commands
from kbvault.command import run_command
from kbvault.command.parsing import Parser, run_handler
from kbwire import __version__


def main(argv: list[str] | None = None) -> int:
    return run_command(_dispatch, argv)


def _dispatch(arguments: list[str]) -> int:
    parser = Parser(prog="kb", description="The services of a node that holds vaults.")
    parser.add_argument("--version", action="version", version=f"kb {__version__}")
    add_commands(parser.add_subparsers(dest="command", metavar="COMMAND"))
    return run_handler(parser, partial(parser.parse_args, arguments))
