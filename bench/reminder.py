"""What the hook for known errors adds to a command, with the launcher that a VM has."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kbvault
from bench.corpus import invented_corpus
from bench.report import BenchError, Row, duration, print_rows, progress
from kbfleet.resources import render

KB = Path(sys.executable).with_name("kb")
RUNS, TARGET_SECONDS = 60, 0.1
KNOWN = "ModuleNotFoundError: No module named 'package7'"
OUTPUTS = {
    "A known error": KNOWN,
    "A look-alike": "ModuleNotFoundError: No module named 'cgi'",
    "A known error after 1 MB of log": "Compiling crate v1.0.3 (/src/crate)\n" * 28_000 + KNOWN,
}


def _fill(vault: Path, notes: int) -> None:
    """One note in ten shows an error, and all of those have one message: the worst case for the index."""
    sentences, chance = invented_corpus().sentences, random.Random(0)
    subprocess.run([KB, "init", vault], check=True, capture_output=True)
    for number in range(notes):
        error = f"    {KNOWN.replace('7', str(number // 10))}\n\n" if number % 10 == 0 else ""
        text = f"# Note {number}\n\n{error}{' '.join(chance.sample(sentences, 5))}\n"
        (vault / ("issues" if error else "memories") / f"note-{number}.md").write_text(text)


def _cpu_seconds(service: int) -> float:
    """Of the service and of the hooks that have ended. Unlike the clock's, a busy machine adds little."""
    ticks = Path(f"/proc/{service}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(os.times()[2:4])


def _measure(name: str, launcher: Path, environment: dict[str, str], service: int) -> Row:
    times, heard, cpu_before = [], 0, _cpu_seconds(service)
    for run in range(RUNS):
        event = {
            "hook_event_name": "PostToolUseFailure",
            "session_id": f"{name}{run}",
            "error": OUTPUTS[name],
        }
        command, data = (
            [sys.executable, "-IS", str(launcher), "program", "remind"],
            json.dumps(event).encode(),
        )
        began = time.perf_counter()
        heard += bool(subprocess.check_output(command, input=data, env=environment))
        times.append(time.perf_counter() - began)
        time.sleep(0.05)  # in which the service records it
    if KNOWN in OUTPUTS[name] and not heard:
        raise BenchError(f"{name} drew no reminder.")
    median, high = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    figure = "; ".join(map(duration, (median, high, (_cpu_seconds(service) - cpu_before) / RUNS)))
    return Row(f"{name}, median; 95th percentile; CPU", "under 100 ms", figure, high < TARGET_SECONDS)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench reminder", description=__doc__)
    parser.add_argument("--notes", type=int, default=10_000)
    notes = parser.parse_args(argv).notes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lib").symlink_to(Path(kbvault.__file__).parents[1])
        (folder / "kb").write_text(render("kb.j2", package="kbguest"))
        environment = {f"KB_{key.upper()}": str(folder / key) for key in ("vault", "cache", "socket")}
        progress(f"indexing {notes:,} notes")
        _fill(folder / "vault", notes)
        subprocess.run([KB, "tags"], env=environment, check=True, capture_output=True)
        with subprocess.Popen([KB, "service"], env=environment) as service:
            try:
                while subprocess.run([KB, "probe"], env=environment, capture_output=True).returncode:
                    if service.poll() is not None:
                        raise BenchError("The service did not start.")
                print_rows([_measure(name, folder / "kb", environment, service.pid) for name in OUTPUTS])
            finally:
                service.kill()
    return 0
