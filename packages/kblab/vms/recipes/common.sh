# Runs first in every image. In the trimmed ones, /pool holds the lab's package repository.
set -eu
export DEBIAN_FRONTEND=noninteractive
. /etc/os-release

# put PATH [MODE]: write standard input to a file
put() {
    install -D --mode "${2:-644}" /dev/null "$1"
    cat > "$1"
}

add_packages() {
    printf '#!/bin/sh\nexit 101\n' | put /usr/sbin/policy-rc.d 755
    echo 'deb [trusted=yes] file:/pool ./' > /etc/apt/sources.list
    apt-get update --quiet
    apt-get install --yes --quiet --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@"
    rm -rf /usr/sbin/policy-rc.d /etc/apt/sources.list /var/lib/apt/lists/* /var/cache/apt/*.bin
}

use_lab_repository() {
    put /etc/apt/sources.list.d/debian.sources <<END
Types: deb
URIs: http://deb.lab.test/$VERSION_CODENAME
Suites: ./
Trusted: yes
END
}

# Emulated machines on busy cores miss systemd's usual deadlines.
allow_slow_machines() {
    put /etc/systemd/system.conf.d/lab.conf <<'END'
[Manager]
DefaultTimeoutStartSec=15min
DefaultDeviceTimeoutSec=15min
END
    printf '[Service]\nWatchdogSec=0\n' | put /etc/systemd/system/service.d/lab.conf
}

finish() {
    use_lab_repository
    allow_slow_machines
    echo '/dev/nvme0n1 / ext4 defaults 0 0' > /etc/fstab
    echo 'LANG=C.UTF-8' > /etc/locale.conf

    # The post-quantum key exchanges cost an emulated CPU most of a second for each connection.
    printf 'LoginGraceTime 10m\nKexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org\n' |
        put /etc/ssh/sshd_config.d/lab.conf

    # Nothing below matters to a machine with no screen that lives for an hour.
    systemctl mask --quiet \
        apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service \
        fstrim.timer getty.target serial-getty@.service dev-hugepages.mount dev-mqueue.mount \
        sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount \
        modprobe@.service systemd-pstore.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount \
        systemd-random-seed.service systemd-firstboot.service systemd-hostnamed.socket sshd-keygen.service \
        systemd-network-generator.service systemd-udev-load-credentials.service ldconfig.service \
        systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-sysusers.service \
        systemd-update-done.service systemd-networkd-persistent-storage.service
    mkdir -p /etc/systemd/system-generators
    for name in cryptsetup debug getty gpt-auto hibernate-resume integritysetup rc-local run ssh \
        system-update sysv tpm2 veritysetup; do
        ln -s /dev/null "/etc/systemd/system-generators/systemd-$name-generator"
    done

    # udev looks only at the devices that something waits for, and with only the rules that concern them.
    printf '%s\n' virtio_blk virtio_net button evdev | put /etc/modules-load.d/lab.conf
    put /etc/systemd/system/systemd-udev-trigger.service.d/lab.conf <<'END'
[Unit]
After=systemd-modules-load.service
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add -s block -s net -s input -s virtio-ports
END
    for rules in /usr/lib/udev/rules.d/*; do
        case ${rules##*/} in
            50-udev-default.* | 60-block.* | 60-persistent-storage.* | 60-input-id.* | 70-power-switch.*) ;;
            80-net-setup-link.* | 99-systemd.* | *-dm[.-]* | *lvm* | *qemu* | *nfs* | *rbd*) ;;
            *) ln -s /dev/null "/etc/udev/rules.d/${rules##*/}" ;;
        esac
    done
    # An SSH login starts no user manager and builds no greeting.
    sed -i '/pam_systemd\|pam_motd\|pam_mail/d' /etc/pam.d/common-session /etc/pam.d/sshd
    printf '[Journal]\nReadKMsg=no\nCompress=no\nSeal=no\n' | put /etc/systemd/journald.conf.d/lab.conf

    rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id
    : > /etc/machine-id
    ldconfig
}
