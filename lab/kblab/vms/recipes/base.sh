# Runs inside a fresh Debian tree, while it can still reach the mirror.
# Arguments: the packages that the images and the lab's repository draw on.
set -eu

mkdir -p /pool/partial /kernel
apt-get install --yes --quiet --download-only --no-install-recommends -o Dir::Cache::archives=/pool "$@"
rm -r /pool/partial /pool/lock

# The kernel is unpacked and not installed: QEMU boots it directly, with no initrd to build or run.
cd /kernel
apt-get download $(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image\)/\1/p')
dpkg-deb --extract ./*.deb .
mv boot/vmlinuz-* /vmlinuz
mkdir -p /usr/lib/modules
mv usr/lib/modules/* /usr/lib/modules/
cd /
rm -r /kernel

# An emulated CPU is slow at decompressing, so that is done once, here.
python3 - <<'PYTHON'
import lzma, pathlib, shutil
for drivers in ("infiniband", "net/ethernet", "hv", "xen", "nvme/target", "target"):
    for folder in pathlib.Path("/usr/lib/modules").glob(f"*/kernel/drivers/{drivers}"):
        shutil.rmtree(folder)
for module in pathlib.Path("/usr/lib/modules").rglob("*.ko.xz"):
    module.with_suffix("").write_bytes(lzma.decompress(module.read_bytes()))
    module.unlink()
PYTHON
depmod "$(ls /usr/lib/modules)"

rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /etc/apt/sources.list /etc/apt/apt.conf.d/99mmdebstrap
