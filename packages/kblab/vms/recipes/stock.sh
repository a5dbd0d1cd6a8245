# Sets a Debian tree up as the genericcloud image is, and writes it to /tmp/disk.raw. Nothing is trimmed.
# Argument: the size of the disk.
use_lab_repository
allow_slow_machines
mkdir -p /boot/efi /etc/default/grub.d
root_uuid=$(cat /proc/sys/kernel/random/uuid)
efi_uuid=$(cat /proc/sys/kernel/random/uuid)
put /etc/fstab <<END
PARTUUID=$root_uuid / ext4 rw,discard,errors=remount-ro,x-systemd.growfs 0 1
PARTUUID=$efi_uuid /boot/efi vfat defaults,umask=077 0 2
END
put /etc/default/grub.d/10_cloud.cfg <<'END'
GRUB_DISABLE_LINUX_UUID=true
GRUB_DISABLE_LINUX_PARTUUID=false
GRUB_TIMEOUT=1
END
# A starved VM must not take that for broken hardware, and hardening makes an emulated boot much slower.
put /etc/default/grub.d/90_lab.cfg <<'END'
GRUB_CMDLINE_LINUX_DEFAULT="no_timer_check tsc=reliable nowatchdog mitigations=off norandmaps init_on_alloc=0"
END
echo 'apt_preserve_sources_list: true' | put /etc/cloud/cloud.cfg.d/01_debian_cloud.cfg
echo 'LANG=C.UTF-8' > /etc/locale.conf
printf '127.0.0.1 localhost\n::1 localhost\n' > /etc/hosts
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemctl enable --quiet systemd-networkd.service
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /etc/apt/sources.list /etc/*/*.d/99mmdebstrap
: > /etc/machine-id
: > /etc/hostname

truncate --size "$1" /tmp/disk.raw
sfdisk --quiet /tmp/disk.raw <<END
label: gpt
p14: start=1MiB, size=3MiB, type="BIOS boot"
p15: start=4MiB, size=124MiB, type="EFI System", uuid=$efi_uuid
p1: start=128MiB, type="Linux root (x86-64)", uuid=$root_uuid
END
disk=$(losetup --find --show --partscan /tmp/disk.raw)
# Detached while open, the loop device lasts until this script ends, however it ends.
exec 3< "$disk"
losetup --detach "$disk"
[ -e "${disk}p1" ] || partx --add "$disk"  # not every kernel reads a GPT itself
mkfs.vfat "${disk}p15"
mkfs.ext4 -q "${disk}p1"
mount "${disk}p1" /mnt
tar --create --one-file-system --xattrs --exclude=./tmp/disk.raw --directory=/ . |
    tar --extract --xattrs --xattrs-include='*' --directory=/mnt

for folder in dev proc sys; do mount --bind "/$folder" "/mnt/$folder"; done
chroot /mnt grub-install --target=i386-pc "$disk"
chroot /mnt update-grub
# With no udev to vouch for the partition's UUID, GRUB has named the loop device.
sed -i "s,root=${disk}p1,root=PARTUUID=$root_uuid," /mnt/boot/grub/grub.cfg
umount --recursive /mnt
