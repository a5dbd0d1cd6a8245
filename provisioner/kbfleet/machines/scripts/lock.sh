# Holds a lock for as long as lines keep coming, so that a client that dies silently lets go.
file=${KBFLEET_ROOT:-}$1 holder=$2
exec 9<>"$file"
until flock --wait 2 9; do
    echo "held by $(cat "$file")"
done
echo "$holder" > "$file"
echo locked
while read -r -t 180 _; do :; done
