"""A note's version: the same for the same bytes on every machine."""

import hashlib


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
