"""Settings of a program that the fleet file and the operator can both set."""

from typing import Any

from kbvault.clients.base import Client
from kbvault.clients.document import SettingsFile


class Tunables:
    """The fleet file's value comes first, then the operator's on the VM, then kbfleet's default.

    A record of what setup wrote tells the operator's value from one that has left the fleet file.
    """

    def __init__(self, client: Client) -> None:
        self._record = client.open(client.config.path.with_name(f".kbfleet-{client.name}.json"), "JSON")

    def choose(self, name: str, current: Any, declared: Any = None, default: Any = None) -> Any:
        is_operators = declared is None and current not in (None, self._record.get(name))
        chosen = current if is_operators else default if declared is None else declared
        _store(self._record, (name,), None if is_operators else chosen)
        return chosen

    def set(self, file: SettingsFile, *path: str, declared: Any = None, default: Any = None) -> None:
        _store(file, path, self.choose(".".join(path), file.get(*path), declared, default))

    def set_item(self, file: SettingsFile, *path: str, declared: Any) -> None:
        """Keep one item of the fleet file's at the end of a list of the operator's."""
        name = ".".join(path)
        items = [item for item in file.items(*path) if item not in (self._record.get(name), declared)]
        _store(file, path, [*items, declared] if declared else items or None)
        _store(self._record, (name,), declared)

    def keep_item(self, name: str, file: SettingsFile, *path: str, item: Any) -> None:
        """Keep one item of kbfleet's, or none, in a list of the operator's. The others do not move."""
        earlier = self._record.get(name)
        if earlier not in (None, item):
            file.remove_item(*path, item=earlier)
        is_operators = earlier != item and item in file.items(*path)
        if item is not None:
            file.add_item(*path, item=item)
        self.swap(name, None if is_operators else item)

    def swap(self, name: str, value: Any) -> Any:
        """Record a value, and return the one that the last setup recorded."""
        earlier = self._record.get(name)
        _store(self._record, (name,), value)
        return earlier


def _store(file: SettingsFile, path: tuple[str, ...], value: Any) -> None:
    if value is None:
        file.drop(*path)
    else:
        file.put(*path, value=value)
