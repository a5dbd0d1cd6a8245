"""The one operating system that guests may run."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

IMAGE_HINT = "Set `image.url` and `image.checksum` to a Debian 13 genericcloud image."
_SUPPORTED = re.compile(r"debian[-_]?13|trixie")
_OTHERS = re.compile(
    r"(?<![a-z])(?:debian[-_]?\d\d?(?!\d)|buster|bullseye|bookworm|forky|ubuntu|focal|jammy|noble|resolute"
    r"|almalinux|alpine|arch-linux|centos|fedora|opensuse|rhel|rocky)"
)


def names_another_system(image_url: str) -> bool:
    """Tell from the image's file name, where it says. Any other image is asked when it first boots."""
    name = urlsplit(image_url).path.rpartition("/")[2].lower()
    return bool(_OTHERS.search(name)) and not _SUPPORTED.search(name)


def is_supported(os_release: Mapping[str, str]) -> bool:
    return (os_release.get("ID"), os_release.get("VERSION_ID")) == ("debian", "13")
