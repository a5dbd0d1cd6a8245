# Starts or updates a workspace's keeper from its description.
exec "${KBFLEET_ROOT:-}/usr/local/bin/kb" keeper setup "$1"
