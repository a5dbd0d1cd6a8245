# Prints three lines: the vault's mount, the release of kb, and the state of its service.
root=${KBFLEET_ROOT:-}
grep -F " $1 " "$root/proc/mounts" | tail -n 1 | grep . || echo
realpath -e --relative-to "$root/" "$root/usr/local/bin/kb" 2>/dev/null || echo
systemctl is-active kbvault.service || true
