# Makes, grows and mounts a vault's volume. It is formatted under another name, so that one that
# has its real name is whole, and is never formatted again.
root=${KBFLEET_ROOT:-}
pool=$1 device=$2 size=$3 may_create=$4 path=$root$5 unit=$6 unit_text=$7

format() { mkfs.ext4 -q -F -m 0 -b 4096 -i 8192 -E nodiscard "$1"; }

created=
if ! volume_exists "$device"; then
    if [ "$may_create" != yes ]; then
        echo "The volume $device is gone. Bring it back; or remove the workspace, create it again" \
            "and run \`kbfleet vault restore\`." >&2
        exit 1
    fi
    create_volume "$device" "$size" "$pool"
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
[ -n "$created" ] || grow_volume "$device" "$size" "$path"
sync --file-system "$root/etc"
