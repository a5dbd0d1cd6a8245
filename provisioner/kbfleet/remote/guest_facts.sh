# Prints three lines: the vault's mount, the release of kb, and the state of its service.
grep -F " $1 " /proc/mounts | tail -n 1 | grep . || echo
realpath -e /usr/local/bin/kb 2>/dev/null || echo
systemctl is-active kbvault.service || true
