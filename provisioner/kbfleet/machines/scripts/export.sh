# Installs or removes a workspace's exports file, and prints the server's table.
root=${KBFLEET_ROOT:-}
file=$root$1 text=$2
if [ -n "$text" ]; then
    mkdir -p "${file%/*}"
    printf %s "$text" > "$file.new"
    sync "$file.new"
    mv "$file.new" "$file"
else
    rm -f "$file"
fi
command -v exportfs >/dev/null || exit 0
sync "${file%/*}" 2>/dev/null || true
# exportfs also fails for someone else's broken export; the caller checks the outcome instead.
flock "$root/run/kbfleet-exportfs.lock" exportfs -ra || true
cat "$root/var/lib/nfs/etab"
