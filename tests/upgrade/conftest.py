from tests.support.live import alice, bob, carol, cast, connect, fleet, node, proxmox, word

__all__ = ["alice", "bob", "carol", "cast", "connect", "fleet", "node", "proxmox", "word"]
