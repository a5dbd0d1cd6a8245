"""What only real VMs can show. It uses the running lab, or starts one and stops it afterwards."""

import argparse
import re
import statistics
import time
import uuid
from collections import Counter

from kbfleet import Fleet, changes
from kbfleet.config.edit import set_value
from kbfleet.demo import lab
from kbfleet.machines.guest import Guest
from kbfleet.util.clock import Clock
from kblab.bare_boot import seconds_to_ssh

SEARCHES = 50
ROUNDS = 21
FILL = 'mkdir -p "$0"; cd "$0"; for n in $(seq "$1"); do echo "The deploy of service s$n." > "n$n.md"; done'


def carols_workspace(fleet: Fleet) -> str:
    return fleet.agent_key("carol").partition("/")[0]


def nfs_calls(guest: Guest) -> Counter[str]:
    text = guest.shell.run(["cat", "/proc/self/mountstats"]).stdout.decode()
    counts = re.findall(r"^\s+([A-Z_]+): (\d+) ", text.partition("per-op statistics")[2], re.MULTILINE)
    return Counter({operation: int(count) for operation, count in counts})


def measure_freshness(fleet: Fleet) -> None:
    delays = []
    with fleet.guest("alice") as one, fleet.guest("bob") as other, one.mcp() as writer, other.mcp() as reader:
        for _ in range(ROUNDS):
            word = "w" + uuid.uuid4().hex[:10]
            writer.call("write_note", path=f"memories/{word}.md", content=f"About {word}.")
            began = time.monotonic()
            while f"{word}.md" not in reader.call("search_notes", query=word).text:
                assert time.monotonic() - began < 60, "the note never arrived"
            delays.append(time.monotonic() - began)
    print(f"write to hit on another VM: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s")


def measure_calls(fleet: Fleet, notes: int) -> None:
    workspace = carols_workspace(fleet)
    fleet.host_of(workspace).run(
        ["sh", "-c", FILL, f"/data/vaults/{workspace}/bench", str(notes)], timeout=600
    )
    with fleet.guest("carol") as guest, guest.mcp() as session:

        def indexed() -> bool:
            answer = session.call("list_notes", folder="bench", limit=1).text
            return str(notes) in answer.replace(",", "") and "partial" not in answer.lower()

        Clock().wait_for("the index", indexed, seconds=900, every=5)
        session.call("search_notes", query="deploy")
        before = nfs_calls(guest)
        for number in range(SEARCHES):
            session.call("search_notes", query=f"service s{number + 1}")
        calls = nfs_calls(guest) - before
    print(f"NFS calls per search, {notes} notes: {calls.total() / SEARCHES:.1f}")


def add_and_remove(fleet: Fleet, how: str, bare: float) -> None:
    report = fleet.add_agent(carols_workspace(fleet), "dan")
    print(f"add an agent {how}: {report.seconds:.0f} s ({report.seconds / bare:.2f} bare boots)")
    for outcome in report.outcomes:
        phases = ", ".join(f"{name} {spent:.1f}" for name, spent in outcome.phases.items())
        print(f"  {outcome.subject}: {phases}")
    fleet.remove_agent("dan")


def keep_spares(fleet: Fleet, count: int) -> None:
    fleet.path.write_text(set_value(fleet.path.read_text(), ["spares"], count))
    fleet.apply()


def measure_new_agent(fleet: Fleet, *, usual_way: bool) -> None:
    print(f"apply with nothing to do: {fleet.apply().seconds:.1f} s")
    bare = seconds_to_ssh()
    print(f"bare boot: {bare:.0f} s")
    add_and_remove(fleet, "with no spare", bare)
    for seconds in (0, 60):  # a spare that was just made is still loading its server
        keep_spares(fleet, 1)
        time.sleep(seconds)
        add_and_remove(fleet, f"with a spare that has waited {seconds} s", bare)
    keep_spares(fleet, 0)
    if usual_way:
        # A template build is just that: a stock image booted, then given every role.
        text = fleet.path.read_text()
        fleet.path.write_text(set_value(text, ["template", "vars", "bench_run"], uuid.uuid4().hex))
        try:
            outcomes = fleet.carry_out(changes.build_template()).outcomes
        finally:
            fleet.path.write_text(text)
        (build,) = (outcome for outcome in outcomes if outcome.subject.startswith("template"))
        spent = build.seconds - build.phases["sealing"] - build.phases["downloading the image"]
        print(f"the usual way, a stock image and all the roles: {spent:.0f} s, before any mount")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench lab", description=__doc__)
    parser.add_argument("--notes", type=int, nargs="*", default=[100, 1000], help="vault sizes, rising")
    parser.add_argument("--no-baseline", action="store_true", help="skip the usual way, which takes minutes")
    options = parser.parse_args(argv)
    running = lab.status()
    try:
        with Fleet.open(lab.write_fleet_file(running.info if running else lab.start())) as fleet:
            fleet.apply(allow=["firewall", "sdn"])
            measure_new_agent(fleet, usual_way=not options.no_baseline)
            measure_freshness(fleet)
            for notes in options.notes:
                measure_calls(fleet, notes)
    finally:
        if not running:
            lab.stop()
    return 0
