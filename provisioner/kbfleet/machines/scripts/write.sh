# Replaces a file with standard input, whole or not at all.
file=${KBFLEET_ROOT:-}$1 size=$2
umask 077
[ -d "${file%/*}" ] || (umask 022; mkdir -p "${file%/*}")
cat > "$file.new"
[ "$(stat -c %s "$file.new")" = "$size" ] # a broken connection looks like the end of the input
sync "$file.new"
mv "$file.new" "$file"
sync "${file%/*}"
