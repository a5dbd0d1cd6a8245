# Volumes that are files on the system disk.
root=${KBFLEET_ROOT:-}

free_space() {
    local folder=$root/var/lib/kbfleet
    [ -d "$folder" ] || folder=${folder%/*}
    df --output=avail --block-size=1 "$folder" | tail -n 1
}

volume_exists() { [ -e "$root$1" ]; }

create_volume() {
    local file=$root$1 size=$2
    install -d -m 700 "${file%/*}"
    rm -f "$file.new"
    # Reserved now where the filesystem can, so that a full disk cannot corrupt a vault later.
    fallocate -l "$size" "$file.new" 2>/dev/null || truncate -s "$size" "$file.new"
    format "$file.new"
    mv "$file.new" "$file"
    sync "${file%/*}"
}

grow_volume() {
    local file=$root$1 size=$2 path=$3 loop
    fallocate -l "$size" "$file" 2>/dev/null || truncate -s ">$size" "$file"
    loop=$(findmnt -no SOURCE "$path")
    losetup --set-capacity "$loop"
    resize2fs "$loop"
}

delete_volume() { rm -f "$root$1"; }
