# Passes a request to the task service, unless the node has no such queue.
root=${KBFLEET_ROOT:-}
[ -e "$root$1" ] || { echo "no queue"; exit; }
exec "$root/usr/local/bin/kb" tasks call "$2" "$3"
