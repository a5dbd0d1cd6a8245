# Stops a workspace's keeper, unmounts its vault and moves its history. The volume stays.
root=${KBFLEET_ROOT:-}
workspace=$1 path=$root$2 unit=$3 description=$root$4 history=$root$5 new_history=$root$6

if [ -e "$root/var/lib/kbfleet/rbd/$workspace.json" ]; then
    echo "The vault of $workspace is on RBD, where a lazy unmount could leave two writers." >&2
    exit 1
fi
if [ -e "$description" ]; then
    "$root/usr/local/bin/kb" keeper teardown "$workspace"
fi
if mountpoint -q "$path"; then
    # The state of a client that never said goodbye would keep the filesystem busy.
    echo "$path" > "$root/proc/fs/nfsd/unlock_filesystem" 2>/dev/null || true
    sync --file-system "$path"
    umount "$path" 2>/dev/null || umount --lazy "$path"
fi
if [ -e "$root/etc/systemd/system/$unit" ]; then
    systemctl disable --quiet --no-reload "$unit"
    rm "$root/etc/systemd/system/$unit"
    systemctl daemon-reload
fi
if [ -d "$path" ]; then
    chattr -i "$path"
    rmdir "$path"
fi
if [ -d "$history" ] && [ "$history" != "$new_history" ]; then
    mkdir -p "${new_history%/*}"
    mv --no-target-directory "$history" "$new_history"
fi
rm -f "$description"
sync --file-system "$root/etc"
