"""What a platform does when a customer signs up: python examples/sign_up.py fleet.yml acme"""

import sys
from pathlib import Path

from kbfleet import Event, Fleet, KbfleetError
from kbfleet.status import WorkspaceStatus


def show(event: Event) -> None:
    if event.kind in ("done", "failed"):
        print(f"{event.subject}: {event.kind}")


def sign_up(fleet_file: Path, customer: str) -> WorkspaceStatus:
    with Fleet.open(fleet_file, progress=show) as fleet:
        fleet.create_workspace(customer, agents=["assistant"], vault_size="256M")

        # With an id of your own, a retry records nothing twice.
        fleet.tasks.start(customer, "assistant", f"Welcome {customer}", task_id="welcome")
        fleet.tasks.finish(customer, "welcome", outcome="done", summary="The workspace is ready.")

        return next(workspace for workspace in fleet.status().workspaces if workspace.name == customer)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        print(sign_up(Path(sys.argv[1]), sys.argv[2]))
    except KbfleetError as error:
        sys.exit(str(error))
