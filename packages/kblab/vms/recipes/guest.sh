# Like Debian's generic cloud image: cloud-init, netplan and sudo; no guest agent, no NFS client.
add_packages cloud-init netplan.io systemd-resolved sudo

echo localhost > /etc/hostname
printf '127.0.0.1 localhost\n::1 localhost\n' > /etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemctl enable --quiet systemd-networkd.service

# The modules that act on what Proxmox or a vendor snippet usually sends. The disk has no partition to grow.
put /etc/cloud/cloud.cfg.d/90_lab.cfg <<'END'
datasource_list: [NoCloud]
ssh_genkeytypes: [ed25519, ecdsa]
cloud_init_modules: [bootcmd, write_files, resizefs, set_hostname, update_hostname, update_etc_hosts,
                     users_groups, ssh, set_passwords]
cloud_config_modules: [runcmd]
cloud_final_modules: [package_update_upgrade_install, scripts_vendor, scripts_user, final_message]
END

# cloud-init skips its advisory schema check without this, and starts seconds sooner.
rm -r /usr/lib/python3/dist-packages/jsonschema
printf '[Resolve]\nLLMNR=no\nMulticastDNS=no\n' | put /etc/systemd/resolved.conf.d/lab.conf
# Only the node relies on these, to mount loop files at boot.
systemctl mask --quiet systemd-remount-fs.service kmod-static-nodes.service \
    systemd-tmpfiles-setup-dev.service systemd-tmpfiles-setup-dev-early.service

finish
