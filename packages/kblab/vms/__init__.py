"""Real virtual machines behind the API: QEMU, their images, and the network they live on."""
