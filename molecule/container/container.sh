#!/usr/bin/env bash
# container.sh up|down: a Debian container under systemd-nspawn, reached by SSH with no network.
set -euo pipefail
folder=/var/lib/kblab-container
root=$folder/root

is_running() {
    [ -s "$folder/pid" ] && grep -qsaF "$root" "/proc/$(cat "$folder/pid")/cmdline"
}

build() {
    if ! command -v mmdebstrap || ! command -v systemd-nspawn || ! command -v pgrep; then
        apt-get update -qq || true
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            debian-archive-keyring mmdebstrap procps systemd-container
    fi
    mmdebstrap --quiet --mode=root --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --dpkgopt=force-unsafe-io --include=systemd-sysv,dbus,openssh-server,python3,qemu-guest-agent,nfs-common \
        trixie "$root" "deb ${KBLAB_MIRROR:-http://deb.debian.org/debian} trixie main"
    # What a VM has and a container lacks: cloud-init's folder, a hypervisor to talk to, and the mount.
    mkdir -p "$root/etc/cloud/cloud.cfg.d" "$root/etc/skel/kb"
    printf '[Service]\nExecStart=sleep infinity\n' > "$root/etc/systemd/system/qemu-guest-agent.service"
}

let_ssh_in() {
    ssh-keygen -q -t ed25519 -N '' -f "$folder/key"
    install -D -m 600 "$folder/key.pub" "$root/root/.ssh/authorized_keys"
    echo "container $(cat "$root/etc/ssh/ssh_host_ed25519_key.pub")" > "$folder/known_hosts"
    cat > "$folder/ssh_config" <<END
IdentityFile $folder/key
UserKnownHostsFile $folder/known_hosts
ProxyCommand nsenter --all --target \$(pgrep --parent \$(cat $folder/pid)) /usr/sbin/sshd -i
END
}

boot() {
    local options=(--boot --directory "$root" --machine kblab-container --private-network --console read-only)
    [ -d /run/systemd/system ] || options+=(--register no --keep-unit)
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 setsid systemd-nspawn "${options[@]}" </dev/null >"$folder/log" 2>&1 &
    echo $! > "$folder/pid"
    for _ in $(seq 60); do
        sleep 1
        is_running || break
        if ssh -F "$folder/ssh_config" root@container systemctl is-active multi-user.target 2>/dev/null; then
            return
        fi
    done
    echo "The container did not boot. The end of its log:" >&2
    tail "$folder/log" >&2
    exit 1
}

if [ "$(id -u)" != 0 ]; then
    echo "The container needs root. Run Molecule with sudo." >&2
    exit 1
elif [ "$1" = up ]; then
    mkdir -m 700 "$folder"
    build
    let_ssh_in
    boot
else
    # No orderly shutdown: it would wait for ever on an SSH session that came in through nsenter.
    if is_running; then
        pkill --signal KILL --parent "$(cat "$folder/pid")"
        timeout 30 tail --pid "$(cat "$folder/pid")" --follow /dev/null
    fi
    rm -rf --one-file-system "$folder"
fi
