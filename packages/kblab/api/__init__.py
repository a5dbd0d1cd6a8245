"""An HTTPS server that speaks part of the Proxmox VE API, as strictly as the real one."""

from kblab.api.dispatch import Request
from kblab.api.errors import ApiError, CommandError, Hangup
from kblab.api.model.access import Token
from kblab.api.model.filesystem import ClusterFilesystem
from kblab.api.server import ApiServer, VmView
from kblab.api.timing import INSTANT, REAL_VMS, REALISTIC, Timing
from kblab.api.topology import STOCK_STORAGES, NodeSpec, StorageSpec

__all__ = [
    "INSTANT",
    "REALISTIC",
    "REAL_VMS",
    "STOCK_STORAGES",
    "ApiError",
    "ApiServer",
    "ClusterFilesystem",
    "CommandError",
    "Hangup",
    "NodeSpec",
    "Request",
    "StorageSpec",
    "Timing",
    "Token",
    "VmView",
]
