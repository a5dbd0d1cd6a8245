# Prints four lines: the vault's mount, the release of kb, the state of its service, and, if the worker can
# take tasks, the checksum of its settings.
root=${KBFLEET_ROOT:-}
grep -F " $1 " "$root/proc/mounts" | tail -n 1 | grep . || echo
realpath -e --relative-to "$root/" "$root/usr/local/bin/kb" 2>/dev/null || echo
systemctl is-active kbvault.service | grep . || echo
if [ -e "$root/etc/kbvault/ready" ] && systemctl is-enabled --quiet kb-worker.service; then
    # It restarts after each task.
    case $(systemctl is-active kb-worker.service) in
        active | activating | deactivating) sha256sum "$root/etc/kbvault/program.json" 2>/dev/null || true ;;
    esac
fi
