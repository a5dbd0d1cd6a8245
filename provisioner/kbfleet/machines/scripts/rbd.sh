# Has `kb` act on a vault on RBD.
exec "${KBFLEET_ROOT:-}/usr/local/bin/kb" rbd "$@"
