# Removes what clones must not share, and closes the folder beneath the vault.
root=${KBFLEET_ROOT:-}
vault=$root$1
systemctl stop kbvault.service
mkdir -p "$vault"
chattr +i "$vault"
rm -rf "$root"/var/cache/kbvault/* "$root"/var/cache/apt/archives/*.deb "$root"/root/.ansible "$root"/home/agent/.ansible
rm -f "$root"/etc/ssh/ssh_host_* "$root"/root/.ssh/authorized_keys "$root"/var/lib/systemd/random-seed
# NFSv4 needs none of these, and a mount of an older version starts them itself.
systemctl disable --quiet --no-reload rpcbind.service rpcbind.socket nfs-client.target nfs-blkmap.service
cloud-init clean --logs
# Empty, not `--machine-id`: that makes it systemd's first boot, which may stop to ask on the console.
: > "$root"/etc/machine-id
rm -f "$root"/var/lib/dbus/machine-id
sync
