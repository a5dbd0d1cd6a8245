# Prints the bytes that a backing has free, or nothing if the node has no such place.
free_space "$1"
