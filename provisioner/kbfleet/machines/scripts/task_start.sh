# Starts the task on standard input as a unit of its own. The runner does nothing for a task that it has seen.
root=${KBFLEET_ROOT:-}
tasks=$root$1 key=$2 user=$3
install -d --mode 700 --owner "$user" --group "$user" "$tasks"
# As that user, who may have put links there. The latest 100 tasks keep their log.
# shellcheck disable=SC2016
setpriv --reuid="$user" --regid="$user" --init-groups bash -euc '
    cd "$0" && mkdir -p "$1"
    cat > "$1/task.$$"
    mv "$1/task.$$" "$1/task.json"
    ls -1td -- */ | tail -n +101 | xargs -r rm -r' "$tasks" "$key"

# At shutdown it stops before the vault goes, and so can report that it was interrupted.
systemd-run --quiet --collect --unit "kb-task-$key" --uid "$user" --gid "$user" --setenv LANG=C.UTF-8 \
    --property After="home-agent-kb.mount kbvault.service network.target" \
    --property EnvironmentFile=-/etc/environment --property KillMode=mixed --property OOMPolicy=continue \
    "$root/usr/local/bin/kb" program task "$tasks/$key" ||
    systemctl is-active --quiet "kb-task-$key"
