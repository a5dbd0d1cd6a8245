# Makes, grows and mounts a vault's volume. It is formatted under another name, so that one that
# has its real name is whole, and is never formatted again.
root=${KBFLEET_ROOT:-}
kind=$1 pool=$2 device=$3 size=$4 may_create=$5 path=$root$6 unit=$7 unit_text=$8
[ "$kind" != loop ] || device=$root$device

format() { mkfs.ext4 -q -F -m 0 -b 4096 -i 8192 -E nodiscard "$1"; }

exists() {
    case $kind in
        loop) [ -e "$device" ] ;;
        lvm-thin) lvs "${device#/dev/}" >/dev/null 2>&1 ;;
        zfs) zfs list "$device" >/dev/null 2>&1 ;;
    esac
}

create() {
    case $kind in
        loop)
            install -d -m 700 "${device%/*}"
            rm -f "$device.new"
            # Reserved now where the filesystem can, so that a full disk cannot corrupt a vault later.
            fallocate -l "$size" "$device.new" 2>/dev/null || truncate -s "$size" "$device.new"
            format "$device.new"
            mv "$device.new" "$device"
            sync "${device%/*}"
            ;;
        lvm-thin)
            lvremove -qq -f "${device#/dev/}-new" 2>/dev/null || true
            lvcreate -qq -y -T "$pool" -V "${size}b" -n "${device##*/}-new"
            format "$device-new"
            lvrename -qq "$device-new" "$device"
            ;;
        zfs)
            zfs create -o mountpoint=legacy -o sharenfs=off -o acltype=posixacl -o xattr=sa \
                -o refquota="$size" "$device"
            ;;
    esac
}

grow() {
    case $kind in
        loop)
            fallocate -l "$size" "$device" 2>/dev/null || truncate -s ">$size" "$device"
            loop=$(findmnt -no SOURCE "$path")
            losetup --set-capacity "$loop"
            resize2fs "$loop"
            ;;
        lvm-thin)
            [ "$(blockdev --getsize64 "$device")" -ge "$size" ] || lvextend -qq -L "${size}b" "$device"
            resize2fs "$device"
            ;;
        zfs) zfs set refquota="$size" "$device" ;;
    esac
}

created=
if ! exists; then
    if [ "$may_create" != yes ]; then
        echo "The volume $device is gone. Bring it back; or remove the workspace, create it again" \
            "and run \`kbfleet vault restore\`." >&2
        exit 1
    fi
    create
    created=yes
fi

if ! mountpoint -q "$path"; then
    mkdir -p "$path"
    chattr +i "$path" # nothing, not even root, writes here while the vault is away
fi
unit_file=$root/etc/systemd/system/$unit
if [ "$(cat "$unit_file" 2>/dev/null)" != "${unit_text%$'\n'}" ]; then
    [ -e "$unit_file" ] && known=yes || known=
    printf %s "$unit_text" > "$unit_file"
    [ -z "$known" ] || systemctl daemon-reload
fi
systemctl enable --quiet --no-reload "$unit"
systemctl start "$unit"
rmdir "$path/lost+found" 2>/dev/null || true
[ -n "$created" ] || grow
sync --file-system "$root/etc"
