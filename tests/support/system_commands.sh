#!/bin/sh
# Stands for the commands that need root, under their own names. It logs each call, and keeps the state that
# the scripts look at in files below $KBFLEET_ROOT. A file in answers/ replaces a command's behaviour.
root=$KBFLEET_ROOT name=${0##*/}
echo "$name $*" | sed "s|$root||g" >> "$root/calls"
[ ! -e "$root/answers/$name" ] || exec sh "$root/answers/$name" "$@"
for last; do :; done
volume() { echo "$root/volumes/${1##*/}"; }
unit_value() { sed -n "s/^$1=//p" "$root/etc/systemd/system/$last"; }

case "$name $1" in
    "systemctl --quiet")
        case $2 in start | reload-or-restart) touch "$root/active/$last" ;; stop | disable) rm -f "$root/active/$last" ;; esac
        ;;
    "systemctl start")
        where=$(unit_value Where)
        grep -qF " $where " "$root/proc/mounts" ||
            echo "$(unit_value What) $where $(unit_value Type) rw,nosuid,nodev,noexec,nosymfollow 0 0" >> "$root/proc/mounts"
        ;;
    "systemctl list-units") ls "$root/active" ;;
    "systemctl is-active") [ -e "$root/active/$last" ] && echo active ;;
    "kb keeper") if [ "$2" = setup ]; then touch "$root/active/kb-keeper@$3.service"; else rm "$root/active/kb-keeper@$3.service"; fi ;;
    mountpoint*) grep -qF " ${last#"$root"} " "$root/proc/mounts" ;;
    umount*) sed -i "\| ${last#"$root"} |d" "$root/proc/mounts" ;;
    findmnt*) echo /dev/loop7 ;;
    exportfs*)
        cat "$root/etc/exports" "$root"/etc/exports.d/*.exports 2>/dev/null |
            awk '/^\// { for (n = 2; n <= NF; n++) print $1 "\t" $n }' > "$root/var/lib/nfs/etab"
        ;;
    "lvs --noheadings") [ "$last" = pve/data ] && echo "  1000000 25.00" ;;
    "zfs get") [ "$last" = tank ] && echo 5000 ;;
    lvs* | "zfs list") [ -e "$(volume "$last")" ] ;;
    lvcreate*) echo "${6%b}" > "$(volume "$last")" ;;
    "zfs create") touch "$(volume "$last")" ;;
    lvrename*) mv "$(volume "$2")" "$(volume "$3")" ;;
    lvextend*) echo "${3%b}" > "$(volume "$last")" ;;
    blockdev*) cat "$(volume "$last")" ;;
    lvremove* | "zfs destroy") rm "$(volume "$last")" ;;
esac
