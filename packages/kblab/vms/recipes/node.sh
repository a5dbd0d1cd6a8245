# Like a Proxmox node fresh from the installer. images.py sets the variables in capitals.
# The guest agent is the lab's own way in, and stands for the daemons that manage a real node.
# shellcheck disable=SC2086 # a list of words
add_packages nfs-common lvm2 nftables qemu-guest-agent python3-fusepy $CLUSTER_PACKAGES
[ -z "$CLUSTER_PACKAGES" ] || ln -s /etc/pve/ceph.conf /etc/ceph/ceph.conf

echo "$NODE_NAME" > /etc/hostname
printf '%s\n' '127.0.0.1 localhost' "$NODE_ADDRESS $NODE_NAME.lab.test $NODE_NAME" > /etc/hosts
rm -f /etc/resolv.conf
printf 'search lab.test\nnameserver 192.168.77.1\n' > /etc/resolv.conf
mkdir -p /var/lib/vz /etc/pve /etc/network/interfaces.d
install -d --mode 700 /root/.ssh
ln -s /etc/pve/priv/authorized_keys /root/.ssh/authorized_keys
echo 'PermitRootLogin yes' | put /etc/ssh/sshd_config.d/pve.conf
sed -i 's/^\[nfsd\]$/&\nlease-time=15\ngrace-time=15/' /etc/nfs.conf
grep -q '^lease-time=15' /etc/nfs.conf

put /etc/apt/sources.list.d/pve-enterprise.sources <<END
Types: deb
URIs: http://enterprise.lab.test/debian/pve
Suites: $VERSION_CODENAME
Components: pve-enterprise
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
END

put /usr/lib/kblab/first-boot 755 <<'END'
#!/bin/sh -e
vgcreate pve /dev/vda
lvcreate --type thin-pool --extents 90%FREE --zero n --poolmetadataspare n --name data pve
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
END
put /usr/lib/systemd/system/pve-first-boot.service <<'END'
[Unit]
Description=What the Proxmox installer leaves behind
ConditionPathExists=!/etc/ssh/ssh_host_ed25519_key
After=systemd-modules-load.service
Before=ssh.service pve-guests.service
[Service]
Type=oneshot
ExecStart=/usr/lib/kblab/first-boot
[Install]
WantedBy=multi-user.target
END

# As Proxmox's does, this keeps udev from giving a bridge a MAC of its own.
printf '[Match]\nOriginalName=*\n[Link]\nMACAddressPolicy=none\n' | put /usr/lib/systemd/network/98-pve.link
# Each line of /etc/network/ports is a network card: MAC, bridge or "-", address or "-", and 1 for SNAT.
echo "$CARD_PREFIX:00 vmbr0 $NODE_ADDRESS/24 0" | put /etc/network/ports
put /usr/lib/kblab/network 755 <<'END'
#!/bin/sh -e
# Stands for ifupdown2: a bridge with an address forwards, and `hwaddress` in interfaces.d sets its MAC.
# With /etc/network/plain-uplink, vmbr0 is treated as a plain NIC, on which nothing turns forwarding on.
ip link set lo up
rules=
while read -r mac name address snat; do
    card=$(grep -l "$mac" /sys/class/net/eth*/address)
    card=${card%/address}
    old=$(readlink "$card/master") && [ "${old##*/}" != "$name" ] && ip link delete "${old##*/}"
    [ "$name" != - ] || continue
    [ -e "/sys/class/net/$name" ] || ip link add name "$name" type bridge mcast_snooping 0
    pinned=$(cat /etc/network/interfaces.d/* 2>/dev/null |
        awk -v name="$name" '$1 == "iface" { ours = $2 == name } ours && $1 == "hwaddress" { print $NF }')
    [ -z "$pinned" ] || ip link set dev "$name" address "$pinned"
    ip link set dev "${card##*/}" master "$name" up
    case "$(ip -brief -4 address show dev "$name") " in
        *" $address "*) ;;
        *)
            ip -4 address flush dev "$name"
            [ "$address" = - ] || ip address add "$address" dev "$name"
            ;;
    esac
    ip link set dev "$name" up
    if [ "$address" != - ] && ! { [ "$name" = vmbr0 ] && [ -e /etc/network/plain-uplink ]; }; then
        echo 1 > "/proc/sys/net/ipv4/conf/$name/forwarding"
    fi
    [ "$snat" = 0 ] || rules="$rules ip saddr $address oifname vmbr0 masquerade;"
done < /etc/network/ports
# The last cards hear what the guests send to their firewall bridges.
for card in $(grep -l '^fe:ff:ff:77:..:f' /sys/class/net/eth*/address); do
    card=${card%/address}
    name=fwbr${card##*eth}i0
    [ ! -e "/sys/class/net/$name" ] || continue
    ip -batch - <<BATCH
link add name $name type bridge mcast_snooping 0
link set dev $name addrgenmode none
link set dev ${card##*/} addrgenmode none
link set dev ${card##*/} master $name up
link set dev $name up
BATCH
done
ip route replace default via 192.168.77.1
if [ -n "$rules" ] || [ -e /sys/module/nf_nat ]; then
    nft "table ip sdn; delete table ip sdn
         table ip sdn { chain out { type nat hook postrouting priority srcnat; $rules }; }"
fi
END
put /usr/lib/systemd/system/networking.service <<'END'
[Unit]
Description=Network initialization
DefaultDependencies=no
After=systemd-modules-load.service systemd-sysctl.service
Wants=network.target
Before=network.target network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/lib/kblab/network
[Install]
WantedBy=multi-user.target network-online.target
END

printf %s "$PMXCFS" | put /usr/lib/kblab/pmxcfs
put /usr/lib/systemd/system/pve-cluster.service <<'END'
[Unit]
Description=Cluster filesystem, /etc/pve
DefaultDependencies=no
Wants=dev-virtio\x2dports-pve.files.device
After=dev-virtio\x2dports-pve.files.device systemd-modules-load.service network.target
Before=ssh.service pve-guests.service shutdown.target
Conflicts=shutdown.target
[Service]
Type=forking
ExecStart=/usr/bin/python3 /usr/lib/kblab/pmxcfs /dev/virtio-ports/pve.files /etc/pve
TimeoutStopSec=10
[Install]
WantedBy=multi-user.target
END

# Port 8006 of the node leads to the lab's API server.
put /usr/lib/systemd/system/pveproxy.socket <<'END'
[Socket]
ListenStream=8006
[Install]
WantedBy=sockets.target
END
put /usr/lib/systemd/system/pveproxy.service <<'END'
[Unit]
Description=PVE API Proxy Server
[Service]
ExecStart=/usr/lib/systemd/systemd-socket-proxyd 192.168.77.1:8006
END

put /usr/lib/kblab/guests 755 <<'END'
#!/bin/sh -e
# Asks the lab to start or stop the guests, and waits until it has.
exec 3<> /dev/virtio-ports/pve.guests
echo "$1" >&3
read -r answer <&3
[ "$answer" = done ]
END
put /usr/lib/systemd/system/pve-guests.service <<'END'
[Unit]
Description=PVE guests
Wants=qemu-guest-agent.service dev-virtio\x2dports-pve.guests.device
After=qemu-guest-agent.service dev-virtio\x2dports-pve.guests.device networking.service ssh.service
RefuseManualStart=true
RefuseManualStop=true
[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutSec=infinity
ExecStart=/usr/lib/kblab/guests start
ExecStop=/usr/lib/kblab/guests stop
[Install]
WantedBy=multi-user.target
END
put /usr/lib/kblab/command 755 <<'END'
#!/bin/sh -e
# Has the lab run this command line, and prints what it printed.
exec 4< "$0"
flock 4
exec 3<> /dev/virtio-ports/pve.commands
echo "$(printf '%s\0' "${0##*/}" "$@" | base64 --wrap 0)" >&3
read -r status printed <&3
exec 3>&- # before the lock goes: the port takes one user at a time
[ "$status" = 0 ] || exec >&2
echo "$printed" | base64 --decode
exit "$status"
END
ln -s /usr/lib/kblab/command /usr/bin/pvesh
ln -s /usr/lib/kblab/command /usr/sbin/pveum
ln -s /usr/lib/kblab/command /usr/local/sbin/conntrack
ln -s /usr/lib/kblab/command /usr/local/sbin/ebtables
echo 'net.ipv4.conf.all.rp_filter = 2' | put /usr/lib/sysctl.d/pve-firewall.conf
systemctl enable --quiet pve-first-boot.service networking.service pve-cluster.service pveproxy.socket pve-guests.service
systemctl mask --quiet nfs-blkmap.service lvm2-monitor.service blk-availability.service
sed -i 's/^activation {$/&\n\tmonitoring = 0/; s/^global {$/&\n\tthin_check_executable = ""/' /etc/lvm/lvm.conf
echo dm_thin_pool | put /etc/modules-load.d/pve.conf
printf 'options loop max_loop=0\noptions dummy numdummies=0\n' | put /etc/modprobe.d/pve.conf

finish
