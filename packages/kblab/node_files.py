"""Answers a node's requests about /etc/pve. The node's end is vms/recipes/pmxcfs.py."""

import base64
import errno
import json
import logging
from collections.abc import Callable
from typing import Any

from kblab.api import ClusterFilesystem

log = logging.getLogger(__name__)


class NodeFiles:
    """A request is the JSON line [id, operation, arguments...], and its reply [id, errno, result]."""

    def __init__(self, files: ClusterFilesystem, on_mount: Callable[[], None]) -> None:
        self._operations: dict[str, Callable[..., Any]] = {
            "mount": on_mount,
            "stat": files.stat,
            "readlink": files.readlink,
            "listdir": files.listdir,
            "read": lambda *place: base64.b64encode(files.read(*place)).decode(),
            "write": lambda path, offset, data: files.write(path, offset, base64.b64decode(data)),
            "truncate": files.truncate,
            "create": files.create,
            "mkdir": files.mkdir,
            "remove": files.remove,
            "rename": files.rename,
            "chmod": files.chmod,
            "chown": files.chown,
            "utime": files.utime,
        }

    def answer(self, line: str) -> str:
        try:
            number, operation, *arguments = json.loads(line)
        except ValueError:  # the node rebooted in mid-line
            return ""
        try:
            reply = [number, 0, self._operations[operation](*arguments)]
        except OSError as error:
            reply = [number, error.errno, None]
        except Exception:  # with no reply, every user of /etc/pve would hang
            log.exception("/etc/pve: %s failed", operation)
            reply = [number, errno.EIO, None]
        return json.dumps(reply) + "\n"
