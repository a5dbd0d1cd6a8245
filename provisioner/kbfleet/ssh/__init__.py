"""Root shells on nodes and VMs."""

from kbfleet.ssh.shell import Process, Result, Shell

__all__ = ["Process", "Result", "Shell"]
