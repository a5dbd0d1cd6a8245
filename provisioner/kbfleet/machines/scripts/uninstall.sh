# Deletes a fleet's keys and state and, unless another fleet is left, all else that kbfleet put on the node.
root=${KBFLEET_ROOT:-}
fleet=$1 units=$root/etc/systemd/system fleets=$root/var/lib/kbfleet/fleets

for service in gateway proxy tasks; do
    [ ! -e "$units/kb-$service@.service" ] || systemctl disable --quiet --now "kb-$service@$fleet.service"
done
rm -rf "$root/etc/kbfleet/services/$fleet" "$root"/var/lib/kb-{gateway,tasks}/"$fleet" "${fleets:?}/$fleet"
state=$root/etc/pve/priv/kbfleet/$fleet
rm -rf "$state"/commit.* "$state" # without its commit, what an interruption leaves is not taken for damage
rmdir "${state%/*}" 2>/dev/null || true
if compgen -G "$fleets/*/state.json" >/dev/null; then
    exit 0
fi

if [ -e "$units/kb-filter.timer" ]; then
    systemctl disable --quiet --now kb-filter.timer kb-filter.service
    nft 'table inet kbfleet; delete table inet kbfleet; table arp kbfleet; delete table arp kbfleet'
fi
if [ -e "$units/kb-rbd-up.service" ]; then
    systemctl disable --quiet --now kb-rbd-up.service kb-rbd-down.service
    rm "$units"/kb-rbd-{up,down}.service
fi
rm -f "$units"/kb-filter.{service,timer} "$root/usr/local/lib/kb-filter.py" "$root"/run/kbfleet-filter.{json,lock}
if [ -e "$root/etc/nfs.conf.d/kbfleet.conf" ] && ! [ -s "$root/var/lib/nfs/etab" ]; then
    systemctl disable --quiet --now nfs-server.service
fi
rm -f "$units"/kb-{keeper,backup,gateway,proxy,tasks,schedule}@.service "$units/kb-backup@.timer" \
    "$units/nfs-server.service.d/before-guests.conf" "$root/etc/nfs.conf.d/kbfleet.conf" \
    "$root"/etc/sysctl.d/90-kbfleet-*.conf "$root/usr/local/bin/kb" \
    "$root/var/lib/kbfleet/keeper/restic.lock" "$root"/var/lib/systemd/timers/stamp-kb-backup@*.timer
rm -rf "$root"/opt/{kbvault,kbfleet} "$root/etc/kbfleet" "$root"/var/lib/kb-{keeper,gateway,tasks} "$root/run/kb-tasks-running"
# Only if they are empty: a vault that the state does not know of is not ours to delete.
for folder in "$root/var/lib/kbfleet" "$root/data/vaults" "$units/nfs-server.service.d"; do
    [ ! -d "$folder" ] || find "$folder" -type d -empty -delete
done
for account in kb-gateway kb-tasks; do
    ! getent passwd $account >/dev/null || userdel $account
done
systemctl stop 'system-kb\x2d'{keeper,backup,gateway,proxy,tasks,schedule}.slice
systemctl daemon-reload
