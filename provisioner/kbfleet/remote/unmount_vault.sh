# Stops a workspace's keeper, unmounts its vault and moves its history. The volume stays.
workspace=$1 path=$2 unit=$3 description=$4 history=$5 new_history=$6

if [ -e "$description" ]; then
    /usr/local/bin/kb keeper teardown "$workspace"
fi
if mountpoint -q "$path"; then
    # The state of a client that never said goodbye would keep the filesystem busy.
    echo "$path" > /proc/fs/nfsd/unlock_filesystem 2>/dev/null || true
    sync --file-system "$path"
    umount "$path" 2>/dev/null || umount --lazy "$path"
fi
if [ -e "/etc/systemd/system/$unit" ]; then
    systemctl disable --quiet --no-reload "$unit"
    rm "/etc/systemd/system/$unit"
    systemctl daemon-reload
fi
if [ -d "$path" ]; then
    chattr -i "$path"
    rmdir "$path"
fi
if [ -d "$history" ]; then
    mkdir -p "${new_history%/*}"
    mv --no-target-directory "$history" "$new_history"
fi
rm -f "$description"
sync --file-system /etc
