# Renames a running VM. At its next boot, cloud-init gives it the same name.
root=${KBFLEET_ROOT:-}
sed -i "/^127\.0\.1\.1\s/s/spare-[0-9]\+/$1/g" "$root/etc/hosts"
echo "$1" > "$root/etc/hostname"
echo "$1" > "$root/proc/sys/kernel/hostname"
