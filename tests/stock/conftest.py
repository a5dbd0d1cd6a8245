from tests.support.live import connect, fleet, proxmox, word

__all__ = ["connect", "fleet", "proxmox", "word"]
