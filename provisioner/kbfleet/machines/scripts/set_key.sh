# Replaces a service's key with standard input, whole or not at all.
folder=${KBFLEET_ROOT:-}$1 name=$2 size=$3
(umask 022; mkdir -p "$folder")
# An apply gives this folder the gateway's group, which new files then take.
umask 027
mkdir -p "$folder/keys"
draft=$folder/keys/.$$
trap 'rm -f "$draft"' EXIT
cat > "$draft"
[ "$(stat -c %s "$draft")" = "$size" ] # a broken connection looks like the end of the input
sync "$draft"
mv "$draft" "$folder/keys/$name"
sync "$folder/keys"
