"""Short digests that tell whether something has changed."""

import hashlib
import json
from pathlib import Path


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:12]


def source_files(folder: Path) -> list[Path]:
    """List the files under `folder`, less what tools leave there."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part == "__pycache__" or part.startswith(".") for part in path.relative_to(folder).parts)
    )


def digest_folder(folder: Path) -> str:
    return digest_files(folder, source_files(folder))


def digest_files(folder: Path, files: list[Path]) -> str:
    """Digest some files of a folder. It is the same wherever the folder lies, so that all operators agree."""
    return digest_of(
        [
            (path.relative_to(folder).as_posix(), hashlib.sha256(path.read_bytes()).hexdigest())
            for path in files
        ]
    )
