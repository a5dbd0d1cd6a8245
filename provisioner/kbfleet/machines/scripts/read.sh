# Prints a file, or nothing if there is none.
file=${KBFLEET_ROOT:-}$1
[ ! -e "$file" ] || cat "$file"
