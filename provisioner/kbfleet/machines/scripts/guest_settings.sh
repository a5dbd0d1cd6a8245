# Writes the environment of every login, apt's proxy, the agent's sudo rights and its program's settings.
cd "${KBFLEET_ROOT:-}/etc" || exit
environment=$1 proxy=$2 sudo=$3 program=$(cat) # too long for an argument
umask 022

# put FILE MODE TEXT: an empty text removes the file.
put() {
    [ -n "$3" ] || { rm -f "$1"; return; }
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "$3" > "$1.new"
    chmod "$2" "$1.new"
    mv "$1.new" "$1"
}

rm -f kbvault/ready # the worker takes no task until its program is set up
[ -n "$program" ] || rm -f systemd/system/multi-user.target.wants/kb-worker.service
others=$(sed '/^# kbfleet$/,/^# end of kbfleet$/d' environment 2>/dev/null || true)
put environment 644 "$others${environment:+$'\n# kbfleet\n'$environment$'\n# end of kbfleet'}"
touch environment
# runuser and sudo do not read that file.
put profile.d/kbfleet.sh 644 "${environment:+export ${environment//$'\n'/ }}"
names=$(cut -d= -f1 <<< "$environment" | xargs)
put sudoers.d/kbfleet-environment 440 "${names:+Defaults env_keep += \"$names\"}"
put sudoers.d/kbfleet-agent 440 "${sudo:+$sudo ALL=(ALL:ALL) NOPASSWD: ALL}"
put apt/apt.conf.d/90kbfleet-proxy 644 "${proxy:+Acquire::http::Proxy \"$proxy\"; Acquire::https::Proxy \"$proxy\";}"
put kbvault/program.json 644 "$program"
sync --file-system .
