#!/bin/sh
# shellcheck source=netem/common.sh
. "$(dirname "$0")/common.sh"

usage() {
    cat <<END
Usage: ${0##*/} [options]

Makes three network namespaces in a row, replacing any lab of the same name:

  walsim-sender (10.77.1.1) -- walsim-router -- walsim-receiver (10.77.2.1)

Run a program at one end with \`ip netns exec walsim-sender COMMAND\`.

  --mtu N              576 to 65535 (1500)
  --congestion NAME    for every connection across the link (cubic)
  --tcp-wmem SIZE      the most that a send buffer grows to (4MiB)
  --tcp-rmem SIZE      the most that a receive buffer grows to (6MiB)
  --name NAME          prefix of the namespaces, for several labs at once (walsim)
  --dry-run            print the commands and change nothing
END
}

mtu=1500 congestion=cubic tcp_wmem=4194304 tcp_rmem=6291456

# A size, or sysctl's three numbers, of which the last counts.
buffer() {
    last=$(printf '%s\n' "$1" | awk '{ print NF == 3 ? $3 : $0 }')
    bytes=$(quantity size "$last") || exit
    whole "$bytes" 4096 2147483647
}

option() {
    case $1 in
        mtu) mtu=$(whole "$2" 576 65535) ;;
        congestion) congestion=$(word "$(lower "$2")") ;;
        tcp-wmem) tcp_wmem=$(buffer "$2") ;;
        tcp-rmem) tcp_rmem=$(buffer "$2") ;;
        *) unknown_option "$1" ;;
    esac
}

# set_sysctl NAMESPACE PATH VALUE
set_sysctl() {
    if [ "$dry_run" = on ]; then
        echo "ip netns exec $1 sh -c 'echo $3 >/proc/sys/$2'"
    else
        ip netns exec "$1" sh -c "echo $3 >/proc/sys/$2"
    fi
}

add_namespace() {
    run ip netns add "$1"
    run ip -n "$1" link set lo up
    # IPv6's own chatter would cross the link.
    [ ! -d /proc/sys/net/ipv6 ] || set_sysctl "$1" net/ipv6/conf/default/disable_ipv6 1
}

# add_end NAMESPACE ROUTER_DEVICE SUBNET_NUMBER
add_end() {
    add_namespace "$1"
    # One address for both ends and no ARP, which the link would delay and lose.
    mac=02:77:00:00:00:0$3
    run ip -n "$router" link add "$2" address "$mac" mtu "$mtu" type veth \
        peer name wan address "$mac" mtu "$mtu" netns "$1"
    # netem would lose, and count, a 64KiB offloaded packet as one: cut it up before the router.
    run ip netns exec "$1" ethtool -K wan tso off
    run ip -n "$router" address add "10.77.$3.254/24" dev "$2"
    run ip -n "$router" link set "$2" arp off up
    run ip -n "$1" address add "10.77.$3.1/24" dev wan
    run ip -n "$1" link set wan arp off up
    # A namespace's sysctl may refuse the algorithm; a route takes any, and reaches every program.
    run ip -n "$1" route add 10.77.0.0/16 via "10.77.$3.254" congctl "$congestion" ||
        fail "cannot use congestion $congestion; load it with \`sudo modprobe tcp_$congestion\`"
    set_sysctl "$1" net/ipv4/tcp_wmem "4096 $((tcp_wmem < 16384 ? tcp_wmem : 16384)) $tcp_wmem"
    set_sysctl "$1" net/ipv4/tcp_rmem "4096 $((tcp_rmem < 131072 ? tcp_rmem : 131072)) $tcp_rmem"
    set_sysctl "$1" net/ipv4/tcp_no_metrics_save 1
}

read_options "$@"
need_namespace_rights

if [ "$dry_run" = off ]; then
    remove_lab
    trap remove_lab EXIT
    trap 'exit 130' INT TERM HUP
fi

add_namespace "$router"
run_tc tc -n "$router" qdisc replace dev lo root netem
run tc -n "$router" qdisc delete dev lo root
need_program ethtool ethtool
add_end "$sender" to-sender 1
add_end "$receiver" to-receiver 2
set_sysctl "$router" net/ipv4/ip_forward 1
trap - EXIT
