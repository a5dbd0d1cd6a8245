# Volumes in a thin pool of LVM.

free_space() {
    local pool=$1
    lvs --noheadings --nosuffix --units=b -olv_size,data_percent "$pool" |
        awk 'NF == 2 { printf "%.0f\n", $1 * (1 - $2 / 100) }'
}

volume_exists() { lvs "${1#/dev/}" >/dev/null 2>&1; }

create_volume() {
    local device=$1 size=$2 pool=$3
    lvremove -qq -f "${device#/dev/}-new" 2>/dev/null || true
    lvcreate -qq -y -T "$pool" -V "${size}b" -n "${device##*/}-new"
    format "$device-new"
    lvrename -qq "$device-new" "$device"
}

grow_volume() {
    local device=$1 size=$2
    [ "$(blockdev --getsize64 "$device")" -ge "$size" ] || lvextend -qq -L "${size}b" "$device"
    resize2fs "$device"
}

delete_volume() { ! volume_exists "$1" || lvremove -qq -f "${1#/dev/}"; }
