"""The commands that make a vault and serve it."""

import argparse
import json
import os

from kbvault import cli
from kbvault.command import DONE, UNHEALTHY
from kbvault.store.locations import Locations, load_locations


def init(options: argparse.Namespace) -> int:
    from kbvault.store.skeleton import init_vault

    path = os.path.abspath(os.path.expanduser(options.directory))
    created = init_vault(path, options.language)
    if options.json:
        print(json.dumps({"vault": path, "created": created}, indent=2))
    elif created:
        print(f"The vault is ready at {path}. Next: `kb connect --help` shows how to give it to an agent.")
    else:
        print(f"{path} is a vault already; nothing was changed.")
    return DONE


def serve(options: argparse.Namespace) -> int:
    return cli.serve(options.vault, options.cache)


def service(options: argparse.Namespace) -> int:
    from kbvault.server.listener import listen

    config = _config(options)
    listener = listen(config.socket)

    from kbvault.index.parsing import collect_garbage_less_often

    collect_garbage_less_often()  # also while the SDK builds its classes

    from kbvault.server.service import run_service

    run_service(config, listener)
    return DONE


def probe(options: argparse.Namespace) -> int:
    from kbvault import __version__
    from kbvault.server.probe import probe

    config = _config(options)
    problem = probe(config)
    if options.json:
        print(
            json.dumps({"healthy": not problem, "problem": problem, "vault": config.vault, "kb": __version__})
        )
    else:
        print(problem or f"The service answers for {config.vault}.")
    return UNHEALTHY if problem else DONE


def _config(options: argparse.Namespace) -> Locations:
    config = load_locations(options.vault, options.cache)
    config.socket = options.socket or config.socket
    return config
