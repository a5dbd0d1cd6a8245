# Runs inside a fresh Debian tree, while it can still reach the mirror.
# Arguments: the packages that the images and the lab's repository draw on.
set -eu

mkdir -p /pool/partial
apt-get install --yes --quiet --download-only --no-install-recommends -o Dir::Cache::archives=/pool "$@"
rm -r /pool/partial /pool/lock

rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /etc/apt/sources.list /etc/apt/apt.conf.d/99mmdebstrap
