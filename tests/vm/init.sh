#!/busybox sh
# shellcheck shell=sh
# The virtual machine's first process: borrows the host's programs, runs the job, and powers off.
b=/busybox
$b mkdir -p /proc /sys /dev /tmp /run /etc /usr /job
$b mount -t proc proc /proc
$b mount -t sysfs sysfs /sys
$b mount -t devtmpfs dev /dev
$b depmod
$b modprobe -a virtio_pci 9pnet_virtio 9p veth tun sch_netem sch_tbf sch_prio cls_u32 tcp_bbr
$b chmod 0666 /dev/net/tun
$b chmod 1777 /tmp
$b chmod 0755 /

share() {
    $b mkdir -p "$2"
    $b mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,cache=loose,$3" "$1" "$2"
}
share job /job rw
share usr /usr ro
share alternatives /etc/alternatives ro
share checkout "$($b cat /job/checkout)" ro
share binaries "$($b cat /job/binaries)" ro
$b mv /lib /modules
for directory in bin sbin lib lib64; do
    $b rm -rf "/${directory:?}"
    $b ln -s "usr/$directory" "/$directory"
done
$b ip link set lo up

cd "$($b cat /job/checkout)" || exit
PATH=/usr/sbin:/usr/bin WALSIM_IN_VM=1 /bin/sh /job/command
echo $? >/job/status
$b sync
$b poweroff -f
