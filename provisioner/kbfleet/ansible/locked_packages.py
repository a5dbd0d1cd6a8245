"""Fetches and unpacks the packages of a program's lock file. No script of theirs is run.

Each line has a folder, `npm:NAME@VERSION` or `conda:PLATFORM/FILE`, and `ALGORITHM-DIGEST`.
"""

import base64
import gzip
import hashlib
import io
import os
import subprocess
import zipfile
from pathlib import Path

import requests
import stamina
import zstandard

from kbfleet.errors import KbfleetError
from kbfleet.util.concurrency import each
from kbfleet.util.text import printable

# For each registry: the variable that names a mirror, and its usual address.
_REGISTRIES = {
    "npm": ("NPM_CONFIG_REGISTRY", "https://registry.npmjs.org"),
    "conda": ("CONDA_CHANNEL_ALIAS", "https://conda.anaconda.org"),
}


def unpack_locked(lock: Path, tree: Path) -> None:
    def unpack(line: str) -> None:
        folder, package, checksum = line.split()
        data, is_npm = _checked(package, checksum), package.startswith("npm:")
        (tree / folder).mkdir(parents=True, exist_ok=True)
        options = ["--strip-components=1"] if is_npm else ["--exclude=include", "--exclude=share"]
        done = subprocess.run(
            ["tar", "-x", "-f", "-", "-C", tree / folder, *options],
            input=gzip.decompress(data) if is_npm else _conda_files(data),
            capture_output=True,
        )
        if done.returncode:
            reason = printable(done.stderr.decode(errors="replace"), 200)
            raise KbfleetError(f"Could not unpack {package}: {reason}", f"Check the free space for {tree}.")

    each(unpack, lock.read_text().splitlines(), 4)


def _checked(package: str, checksum: str) -> bytes:
    registry, _, name = package.partition(":")
    variable, usual = _REGISTRIES[registry]
    stem, _, version = name.rpartition("@")
    path = f"{stem}/-/{stem.rpartition('/')[2]}-{version}.tgz" if registry == "npm" else f"conda-forge/{name}"
    try:
        data = _download(f"{os.environ.get(variable, usual).rstrip('/')}/{path}")
    except requests.RequestException as error:
        # Not the error's text: a mirror's URL may hold a password.
        cause = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        raise KbfleetError(
            f"Could not fetch {name}: {cause}.",
            f"This computer needs the {registry} registry; {variable} names a mirror.",
        ) from None
    algorithm, _, expected = checksum.partition("-")
    digest = hashlib.new(algorithm, data).digest()
    if expected not in (digest.hex(), base64.b64encode(digest).decode()):
        raise KbfleetError(f"{name} does not have its pinned checksum.", f"Check the mirror in {variable}.")
    return data


@stamina.retry(on=(requests.ConnectionError, requests.Timeout), attempts=3, timeout=None)
def _download(url: str) -> bytes:
    answer = requests.get(url, timeout=120)
    answer.raise_for_status()
    return answer.content


def _conda_files(data: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        (name,) = (name for name in package.namelist() if name.startswith("pkg-"))
        return zstandard.ZstdDecompressor().stream_reader(package.read(name)).readall()
