# Removes what clones must not share, and closes the folder beneath the vault.
vault=$1
systemctl stop kbvault.service
mkdir -p "$vault"
chattr +i "$vault"
rm -rf /var/cache/kbvault/* /var/cache/apt/archives/*.deb /root/.ansible /home/agent/.ansible
rm -f /etc/ssh/ssh_host_* /root/.ssh/authorized_keys /var/lib/systemd/random-seed
cloud-init clean --logs
# Empty, not `--machine-id`: that makes it systemd's first boot, which may stop to ask on the console.
: > /etc/machine-id
rm -f /var/lib/dbus/machine-id
sync
