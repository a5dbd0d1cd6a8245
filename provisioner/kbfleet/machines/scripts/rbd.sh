# Has `kb` act on a vault on RBD.
kb=${KBFLEET_ROOT:-}/usr/local/bin/kb
if [ ! -e "$kb" ]; then
    [ "$1" != down ] || exit 0 # only `kb` brings one up
    echo "This node has no kb yet. Run \`kbfleet apply\` first." >&2
    exit 1
fi
exec "$kb" rbd "$@"
