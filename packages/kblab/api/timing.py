"""How long things take, in seconds."""

from dataclasses import dataclass, fields, replace


@dataclass(frozen=True)
class Timing:
    latency: float = 0  # added to every request
    bad_login: float = 0  # how long a 401 is held back
    task: float = 0  # what any task costs
    allocation: float = 0  # how long one volume operation holds its storage's lock
    copy: float = 0  # a full copy or an import of a disk
    download: float = 0
    start: float = 0
    stop: float = 0
    network_reload: float = 0  # from the end of the SDN task until the bridges exist
    firewall_cycle: float = 0  # 0: a write is in force at once
    statistics_cycle: float = 10
    statistics_lifetime: float = 300  # how long a lost node's VMs are listed as they last were
    lock_factor: float = 1  # multiplies Proxmox's waits for a lock
    timeout_factor: float = 1  # multiplies the wait for a guest to shut down, and the firewall's trial
    # A task waits this long to start unless it is polled, and a poll waits for it in turn. A client that
    # polls loses no time, while one that does not finds the work undone.
    task_deferral: float = 0

    def scaled(self, factor: float) -> "Timing":
        """The same proportions on a faster or slower clock."""
        if factor <= 0:
            raise ValueError(f"the factor must be above 0, not {factor}; use INSTANT for no delays")
        return replace(self, **{field.name: getattr(self, field.name) * factor for field in fields(self)})


INSTANT = Timing(timeout_factor=0.01, task_deferral=0.25)

# Real machines take their own time, so only the delays that Proxmox itself adds remain.
REAL_VMS = Timing(bad_login=3, network_reload=0.5, firewall_cycle=10)

# The task times are estimates for a node with SSDs, not measurements.
REALISTIC = Timing(
    latency=0.02,
    bad_login=3,
    task=0.5,
    allocation=0.3,
    copy=15,
    download=20,
    start=2,
    stop=1,
    network_reload=2,
    firewall_cycle=10,
)
