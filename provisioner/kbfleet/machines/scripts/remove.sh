# Deletes a file, if it is there.
rm -f "${KBFLEET_ROOT:-}$1"
