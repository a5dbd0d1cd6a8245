"""`kb rbd`: what root does on a node for the vaults that lie on Ceph."""
