# Deletes a vault's volume, the history archived beside it, the gateway's counts of its agents, and its queue.
root=${KBFLEET_ROOT:-}
device=$1 history=$root$2 counts=$root$3 queue=$root$4
delete_volume "$device"
if mountpoint -q "$history"; then umount "$history"; fi
rm -rf "$history"
for folder in "$counts" "$queue"; do
    # Once the vault has been copied to RBD, the ones in use are mounted there.
    mountpoint -q "$folder" || rm -rf "$folder"
done
