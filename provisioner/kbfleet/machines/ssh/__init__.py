"""Root shells on nodes and VMs."""

from kbfleet.machines.ssh.shell import Process, Result, Shell

__all__ = ["Process", "Result", "Shell"]
