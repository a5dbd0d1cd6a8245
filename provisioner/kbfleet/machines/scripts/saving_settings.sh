# Runs a command that changes some workspaces' files. Each that is on RBD then takes a copy, to carry along.
root=${KBFLEET_ROOT:-}
read -ra workspaces <<< "$1"
"${@:2}"
for workspace in "${workspaces[@]}"; do
    [ ! -e "$root/var/lib/kbfleet/rbd/$workspace.json" ] || "$root/usr/local/bin/kb" rbd save "$workspace"
done
