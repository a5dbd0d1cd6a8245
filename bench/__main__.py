"""Runs the `main(argv)` of each benchmark named."""

import sys
from importlib import import_module
from itertools import takewhile

from bench.report import BenchError, hardware

BENCHMARKS = {
    "server": ("server", "speed and memory of the vault server, beside its peers"),
    "relevance": ("relevance", "how well search ranks, by keywords and by meaning"),
    "errors": ("errors.verdicts", "whether search tells a repeated error from a look-alike"),
    "large-notes": ("large_notes", "what an append to a note at the size limit costs, for many shapes"),
    "folders": ("folders", "links and folder moves among 2,000 and 20,000 folders"),
    "memory": ("memory_year", "a simulated year of notes, with and without upkeep"),
    "gateway": ("gateway", "what the gateway adds to a call, and its memory under 100 streams"),
    "tasks": ("tasks", "how soon a task starts and its end is heard, and the task service's memory"),
    "reminder": ("reminder", "what the hook for known errors adds to a failed command"),
    "provisioning": ("provisioning", "plan and apply for large fleets, on the lab's API with no VM"),
    "model": ("model", "what a real small model makes of our answers; slow, and runs only when named"),
    "lab": ("lab", "on lab VMs; needs root, and runs only when named"),
}
USAGE = "\n".join(
    [
        "usage: scripts/bench [NAME...]\n       scripts/bench NAME [OPTIONS | --help]\n",
        *(f"  {name:<14}{summary}" for name, (_, summary) in BENCHMARKS.items()),
        "\nexample:\n  scripts/bench server --sizes 1000 --peers mcpvault",
    ]
)


def main(argv: list[str]) -> int:
    names = list(takewhile(BENCHMARKS.__contains__, argv))
    options = argv[len(names) :]
    if argv in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if options and len(names) != 1:
        print(f"bench: {options[0]!r} is not a benchmark; options follow one name.\n{USAGE}", file=sys.stderr)
        return 2
    print(hardware(), file=sys.stderr)
    status = 0
    for name in names or [name for name in BENCHMARKS if name not in ("model", "lab")]:
        print(f"\n== {name}", file=sys.stderr, flush=True)
        try:
            status = max(status, import_module(f"bench.{BENCHMARKS[name][0]}").main(options) or 0)
        except BenchError as error:
            print(f"bench: {error}", file=sys.stderr)
            status = max(status, 1)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
