#!/bin/sh
# Usage: tests/bench link WALSIM
# iperf3 at 80 ms over walsim's emulator, and over Debian's vde-wirefilter. Run as root, on a quiet machine.
# Needs the packages iperf3, iproute2, vde-switch and vde-wirefilter. `walsim calibrate --full` has the rest.
set -eu
walsim=$1
# shellcheck disable=SC2016
client='iperf3 -R -f m -O 3 -t 5 -c $WALSIM_SERVER | grep -E "sender|receiver"'

over_walsim() {
    echo "## walsim $*"
    "$walsim" link --link tun --rtt 80ms --tcp-wmem 256MiB --tcp-rmem 256MiB "$@" \
        --server 'iperf3 -s -1 >/dev/null' --client "$client" 2>&1
}

# The same RTT and buffers, between two namespaces that die with this shell.
over_wirefilter() {
    echo "## vde-wirefilter"
    mount -t tmpfs none /run
    # VDE passes packets over Unix sockets, whose queues hold only ten by default.
    sysctl -q net.unix.max_dgram_qlen=100000
    vde_switch --daemon --sock /run/switch1 --tap end1
    vde_switch --daemon --sock /run/switch2 --tap end2
    sleep 1
    wirefilter --daemon --delay 40 --vde-plug /run/switch1:/run/switch2
    for end in 1 2; do
        ip netns add "end$end"
        ip link set "end$end" netns "end$end"
        ip -n "end$end" address add "10.77.0.$end/32" dev "end$end"
        ip -n "end$end" link set "end$end" txqueuelen 32767 up
        ip -n "end$end" route add 10.77.0.0/24 dev "end$end"
        ip netns exec "end$end" sysctl -q net.ipv4.tcp_wmem='4096 16384 268435456' net.ipv4.tcp_rmem='4096 131072 268435456'
    done
    ip netns exec end1 iperf3 -s >/dev/null &
    sleep 1
    ip netns exec end2 ping -qc 10 -i 0.2 10.77.0.1 >/dev/null
    ip netns exec end2 ping -qc 10 -i 0.2 10.77.0.1 | tail -n 1
    # Its uneven delay ends CUBIC's slow start early, which says little about what it can carry.
    for congestion in cubic bbr; do
        echo "$congestion"
        ip netns exec end2 timeout 25 iperf3 -R -f m -O 3 -t 5 -C "$congestion" -c 10.77.0.1 | grep -E 'sender|receiver'
    done
}

if [ "${2-}" = wirefilter ]; then
    over_wirefilter
    exit
fi
over_walsim --bandwidth 5.5Gbit --queue 512MiB
over_walsim --bandwidth unlimited
unshare --net --pid --mount-proc --kill-child sh "$0" "$walsim" wirefilter
