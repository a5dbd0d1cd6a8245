"""Takes an image's lock for good, then obeys each line of its input. The system's Python runs it.

It stands for the kernel's client, which goes on writing after it has lost the lock. So its writes do not pass
through librbd, which might notice: only Ceph can stop them.
"""

import sys

import rados
import rbd

root, pool, name = sys.argv[1:]
settings = {"keyring": f"{root}/etc/pve/priv/ceph/ceph.keyring", "objecter_tick_interval": "1"}
cluster = rados.Rados(conffile=f"{root}/etc/pve/ceph.conf", conf=settings)
cluster.connect()
objects = cluster.open_ioctx(pool)
image = rbd.Image(objects, name)
image.lock_acquire(rbd.RBD_LOCK_MODE_EXCLUSIVE)
first_block = f"{image.block_name_prefix()}.{0:016x}"
print("holding", flush=True)
for line in map(str.strip, sys.stdin):
    try:
        if line != "read":
            objects.write_full(first_block, line.encode())
        print(objects.read(first_block).decode() if line == "read" else "wrote", flush=True)
    except rados.Error as error:
        print(f"error {error.errno}", flush=True)
