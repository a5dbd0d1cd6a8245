# Lets the agent take tasks, now and after every boot. A task that is running goes on.
root=${KBFLEET_ROOT:-}
records=$root$1 ready=$root$2 user=$3 unit_text=$4
unit=kb-worker.service
cd "$root/etc/systemd/system" || exit

install -d --mode 700 --owner "$user" --group "$user" "$records"
if [ "$(cat $unit 2>/dev/null)" != "${unit_text%$'\n'}" ]; then
    [ -e $unit ] && known=yes || known=
    printf %s "$unit_text" > $unit
    [ -z "$known" ] || systemctl daemon-reload
    # Release 0.1.0 ran each task as a unit of its own, and the node has ended their records.
    systemctl stop 'kb-task-*'
fi
touch "$ready"
systemctl enable --quiet --no-reload $unit
systemctl start --no-block $unit
sync --file-system "$root/etc"
