# Fixes a bridge's MAC address, now and at every boot. Left alone, it follows the VMs that start and stop.
root=${KBFLEET_ROOT:-}
bridge=$1 file=$root$2 spare_mac=$3
# Running VMs go on sending to the address that it has, so that is the one to keep.
mac=$(cat "$root/sys/class/net/$bridge/address")
[ "$mac" != 00:00:00:00:00:00 ] || mac=$spare_mac
ip link set dev "$bridge" address "$mac"
# With no `auto`, ifupdown2 merges this into SDN's stanza, and ignores it once that is gone.
printf '# Written by kbfleet.\niface %s\n\thwaddress %s\n' "$bridge" "$mac" > "$file"
sync "$file" "${file%/*}"
