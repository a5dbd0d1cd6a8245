"""What the parsers of `kb` share. A command's handler is imported only when it runs."""

import argparse
import io
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from kbvault.command import BAD_USAGE

Parser = argparse.ArgumentParser


def run_handler(parser: Parser, parse: Callable[[], argparse.Namespace]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    options = parse()
    if "handler" not in options:
        parser.print_help(sys.stderr)
        return BAD_USAGE
    module, _, function = options.handler.rpartition(".")
    return int(getattr(import_module(module), function)(options))


def add_command(commands: Any, name: str, summary: str, example: str, handler: str) -> Parser:
    command: Parser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.set_defaults(handler=handler, usage_error=command.error)
    return command


def add_folder(command: Parser, name: str, **details: Any) -> None:
    vars(command.add_argument(name, metavar="DIR", **details))["complete"] = "directory"  # read by shtab
