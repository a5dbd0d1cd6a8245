"""Finds the newest dated Debian cloud image, which unlike `latest` keeps its checksum."""

import re

import requests

from kbfleet.errors import NotFoundError

BUILDS_TRIED = 3  # the newest folder may still be filling


def newest_image(mirror: str) -> tuple[str, str]:
    """Return the image's URL and its SHA-512."""
    mirror = mirror.rstrip("/")
    try:
        builds = set(re.findall(r'href="(\d{8}-\d+)/"', requests.get(f"{mirror}/", timeout=20).text))
        for build in sorted(builds, reverse=True)[:BUILDS_TRIED]:
            name = f"debian-13-genericcloud-amd64-{build}.qcow2"
            sums = requests.get(f"{mirror}/{build}/SHA512SUMS", timeout=20).text
            if found := re.search(rf"^([0-9a-f]{{128}}) +{re.escape(name)}$", sums, re.MULTILINE):
                return f"{mirror}/{build}/{name}", found[1]
    except requests.RequestException:
        raise NotFoundError(f"This computer cannot reach {mirror}.") from None
    raise NotFoundError(f"{mirror} lists no dated Debian 13 image.")
