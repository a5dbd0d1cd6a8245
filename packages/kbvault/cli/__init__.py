"""The `kb` command. Each sub-command imports only what it needs."""

from kbvault.command import DONE, run_command


def main(argv: list[str] | None = None) -> int:
    return run_command(dispatch, argv)


def dispatch(arguments: list[str]) -> int:
    match arguments:
        # As clients start it, spared even the import of argparse.
        case ["serve"]:
            return serve(None)
        case ["serve", "--vault", vault] if not vault.startswith("-"):
            return serve(vault)
    from kbvault.cli.parser import run

    return run(arguments)


def serve(vault: str | None, cache: str | None = None) -> int:
    from kbvault.server.relay import relay
    from kbvault.store.locations import load_locations

    config = load_locations(vault, cache)
    if not relay(config):
        from kbvault.server.standalone import serve_stdio

        serve_stdio(config)
    return DONE
