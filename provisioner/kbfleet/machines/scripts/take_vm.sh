# Takes a VM from a dead node, as Proxmox's own recovery does: by moving its file.
nodes=${KBFLEET_ROOT:-}/etc/pve/nodes
old=$nodes/$2/qemu-server/$1.conf new=$nodes/$3/qemu-server/$1.conf
mkdir -p "${new%/*}"
if [ -e "$old" ] || ! [ -e "$new" ]; then
    mv "$old" "$new"
fi
# Whatever had locked it has died with the node.
if grep -q '^lock:' "$new"; then
    text=$(sed '/^lock:/d' "$new")
    printf '%s\n' "$text" > "$new"
fi
