# Volumes that are datasets of ZFS.

free_space() { zfs get -Hpo value available "$1"; }

volume_exists() { zfs list "$1" >/dev/null 2>&1; }

create_volume() {
    zfs create -o mountpoint=legacy -o sharenfs=off -o acltype=posixacl -o xattr=sa -o refquota="$2" "$1"
}

grow_volume() { zfs set refquota="$2" "$1"; }

delete_volume() { ! volume_exists "$1" || zfs destroy -r "$1"; }
