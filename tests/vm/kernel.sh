#!/bin/sh
# Usage: kernel.sh DIRECTORY
# Fetches Debian's kernel and builds its initramfs there, once. Installs nothing on this machine.
set -eu
init=$(cd "$(dirname "$0")" && pwd)/init.sh
mkdir -p "$1"
cd "$1"
exec 9>lock
flock 9

if [ ! -e vmlinuz ]; then
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-[0-9]/ { print $2; exit }')
    : "${package:?apt does not know linux-image-amd64; this test needs the package lists of Debian}"
    rm -rf unpacked root initramfs
    apt-get download -qq "$package"
    dpkg-deb --extract "$package"_*.deb unpacked
    modules=root/lib/modules/${package#linux-image-}
    mkdir -p "$modules"
    for module in 'virtio*' '9p*' netfs fscache veth tun sch_netem sch_tbf sch_prio cls_u32 tcp_bbr; do
        find unpacked -name "$module.ko*" -exec cp -t "$modules" {} +
    done
    mv unpacked/boot/vmlinuz-* vmlinuz
    rm -rf unpacked "$package"_*.deb
fi

if [ ! -e initramfs ] || ! cmp -s "$init" root/init; then
    cp "$(command -v busybox)" root/busybox
    cp "$init" root/init
    (cd root && find . | ./busybox cpio -o -H newc) >initramfs.new
    mv initramfs.new initramfs
fi
