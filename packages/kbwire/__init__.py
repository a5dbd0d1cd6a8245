"""The records that pass between the operator's computer, nodes and VMs."""

__version__ = "0.2.0"
