# Deletes a vault's volume, the history archived beside it, the gateway's counts of its agents, and its queue.
root=${KBFLEET_ROOT:-}
kind=$1 device=$2 history=$root$3 counts=$root$4 queue=$root$5
case $kind in
    loop) rm -f "$root$device" ;;
    lvm-thin) ! lvs "${device#/dev/}" >/dev/null 2>&1 || lvremove -qq -f "${device#/dev/}" ;;
    zfs) ! zfs list "$device" >/dev/null 2>&1 || zfs destroy -r "$device" ;;
esac
if mountpoint -q "$history"; then umount "$history"; fi
rm -rf "$history" "$counts" "$queue"
