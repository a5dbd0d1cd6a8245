# The kernel is unpacked and not installed: QEMU boots it directly, with no initrd to build or run.
set -eu
mkdir /kernel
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
