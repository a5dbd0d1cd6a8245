# Turns on IPv4 forwarding on one interface, now and at every boot.
root=${KBFLEET_ROOT:-}
setting=net/ipv4/conf/$1/forwarding # with slashes, since the name of a VLAN holds a dot
file=$root/etc/sysctl.d/90-kbfleet-$1.conf
printf '# Written by kbfleet. Replies to the agents come in here.\n%s = 1\n' "$setting" > "$file"
sync "$file" "${file%/*}"
echo 1 > "$root/proc/sys/$setting"
