"""The `kb` command of a VM: the vault's own, with a short way to the reminder's hook."""

import kbvault.cli
from kbvault.command import run_command


def main(argv: list[str] | None = None) -> int:
    return run_command(_dispatch, argv)


def _dispatch(arguments: list[str]) -> int:
    if arguments in (["program", "remind"], ["program", "remind", "--quiet"]):
        from kbguest.hook import remind

        remind(is_quiet="--quiet" in arguments)
    return kbvault.cli.dispatch(arguments)
