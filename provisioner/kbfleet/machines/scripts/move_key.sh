# Renames a service's key if it is there, or deletes it if the new name is empty or has a key already.
keys=${KBFLEET_ROOT:-}$1/keys
[ -e "$keys/$2" ] || exit 0
[ -z "$3" ] || [ -e "$keys/$3" ] || mv "$keys/$2" "$keys/$3"
rm -f "$keys/$2"
sync "$keys"
