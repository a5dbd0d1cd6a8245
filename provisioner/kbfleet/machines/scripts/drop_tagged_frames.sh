# Lets a VM send only untagged IP and ARP. Proxmox obeys this firewall option, but its API cannot set it.
file=${KBFLEET_ROOT:-}/etc/pve/firewall/$1.fw
# Not `sed -i`: the cluster filesystem refuses its change of mode.
sed -e '/^[[:space:]]*layer2_protocols[[:space:]]*:/Id' -e '/^[[:space:]]*\[OPTIONS\]/Ia layer2_protocols: ARP' \
    "$file" > "$file.kbfleet"
mv "$file.kbfleet" "$file"
