from tests.support.live import alice, bob, carol, cast, connect, fleet, node, proxmox, word

__all__ = ["alice", "bob", "carol", "cast", "connect", "fleet", "node", "proxmox", "word"]


def pytest_collection_modifyitems(items):
    """test_operations.py ends by destroying the fleet, so it must follow every other file."""
    items.sort(key=lambda item: item.path.name == "test_operations.py")
