# Mounts the vault now, and at every boot.
root=${KBFLEET_ROOT:-}
path=$1 source=$2 unit_text=$3 timer_text=$4
unit=home-agent-kb.mount timer=home-agent-kb.timer
cd "$root/etc/systemd/system" || exit

if [ "$(cat $unit $timer 2>/dev/null)" != "$unit_text${timer_text%$'\n'}" ]; then
    [ -e $unit ] && known=yes || known=
    printf %s "$unit_text" > $unit
    printf %s "$timer_text" > $timer
    [ -z "$known" ] || systemctl daemon-reload # slow, and needless for a unit that systemd has not seen
fi
found=$(grep -F " $path " "$root/proc/mounts" || true)
if [ -n "$found" ] && ! { [[ $found == "$source $path nfs4 rw,nosuid,nodev,noexec,"*nosymfollow* ]] &&
    timeout 20 stat --file-system "$root$path" >/dev/null 2>&1; }; then
    umount --lazy --force --no-canonicalize "$root$path"
    found=
fi
if [ -z "$found" ]; then
    mkdir -p "$root$path"
    chattr +i "$root$path"
fi
systemctl enable --quiet --no-reload $unit $timer
systemctl start $timer $unit || {
    journalctl --quiet --output cat --lines 6 --unit $unit >&2
    exit 1
}
sync --file-system "$root/etc"
