#!/bin/sh
# shellcheck source=netem/common.sh
. "$(dirname "$0")/common.sh"

usage() {
    cat <<END
Usage: ${0##*/} [options]

Makes three network namespaces in a row, replacing any lab of the same name:

  walsim-sender (10.77.1.1) -- walsim-router -- walsim-receiver (10.77.2.1)

Run a program at one end with \`ip netns exec walsim-sender COMMAND\`.

With --standby it makes a cluster instead: walsim:primary, a namespace such as walsim:virginia for
each standby, and a router on each standby's link. It prints their addresses; the primary
has one for each standby. net.ipv4.ip_forward=0 in walsim:virginia:router cuts that site off.

  --standby NAMES      up to 16, as in virginia,singapore
  --standby NAME.SETTING=VALUE
                       upstream, mtu, congestion, tcp_wmem or tcp_rmem for one standby
  --mtu N              576 to 65535 (1500)
  --congestion NAME    for every connection across the link (cubic)
  --tcp-wmem SIZE      the most that a send buffer grows to (4MiB)
  --tcp-rmem SIZE      the most that a receive buffer grows to (6MiB)
  --name NAME          prefix of the namespaces, for several labs at once (walsim)
  --dry-run            print the commands and change nothing
END
}

mtu=1500 congestion=cubic tcp_wmem=4194304 tcp_rmem=6291456
# The settings of single standbys, as words of the form STANDBY:SETTING:VALUE.
own_settings=''

# A size, or sysctl's three numbers, of which the last counts.
buffer() {
    last=$(printf '%s\n' "$1" | awk '{ print NF == 3 ? $3 : $0 }')
    bytes=$(quantity size "$last") || exit
    whole "$bytes" 4096 2147483647
}

# add_own_setting STANDBY.SETTING VALUE
add_own_setting() {
    case $1 in
        *.*) ;;
        *) refuse "--standby: '$1' names no standby; write, say, sydney.upstream=singapore" ;;
    esac
    flag="standby $1" setting=$(lower "${1##*.}" | tr - _)
    standby=$(standby_name "${1%.*}")
    case $setting in
        upstream) own_value=$(standby_name "$2") ;;
        mtu) own_value=$(whole "$2" 576 65535) ;;
        congestion) own_value=$(word "$(lower "$2")") ;;
        tcp_wmem | tcp_rmem) own_value=$(buffer "$2") ;;
        *) refuse "--$flag: setup takes upstream, mtu, congestion, tcp_wmem and tcp_rmem; apply shapes the link" ;;
    esac
    own_settings="$standby:$setting:$own_value $own_settings"
}

# own STANDBY SETTING DEFAULT prints the value that was given last.
own() {
    for entry in $own_settings; do
        if [ "${entry%:*}" = "$1:$2" ]; then
            echo "${entry##*:}"
            return
        fi
    done
    echo "$3"
}

option() {
    case $1 in
        standby)
            case $2 in
                *=*) add_own_setting "${2%%=*}" "${2#*=}" ;;
                *) add_standbys "$2" ;;
            esac
            ;;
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

# add_host NAMESPACE TCP_WMEM TCP_RMEM
add_host() {
    add_namespace "$1"
    set_sysctl "$1" net/ipv4/tcp_wmem "4096 $(($2 < 16384 ? $2 : 16384)) $2"
    set_sysctl "$1" net/ipv4/tcp_rmem "4096 $(($3 < 131072 ? $3 : 131072)) $3"
    # Otherwise TCP starts from what earlier connections learned.
    set_sysctl "$1" net/ipv4/tcp_no_metrics_save 1
}

add_router() {
    add_namespace "$router"
    run_tc tc -n "$router" qdisc replace dev lo root netem
    run tc -n "$router" qdisc delete dev lo root
    set_sysctl "$router" net/ipv4/ip_forward 1
    need_program ethtool ethtool
}

# add_end NAMESPACE ROUTER_DEVICE SUBNET_NUMBER DESTINATION joins a host to $router, by the host's $device.
add_end() {
    # One address for both ends and no ARP, which the link would delay and lose.
    mac=$(printf 02:77:00:00:00:%02x "$3")
    run ip -n "$router" link add "$2" address "$mac" mtu "$link_mtu" type veth \
        peer name "$device" address "$mac" mtu "$link_mtu" netns "$1"
    # netem would lose, and count, a 64KiB offloaded packet as one: cut it up before the router.
    run ip netns exec "$1" ethtool -K "$device" tso off
    run ip -n "$router" address add "10.77.$3.254/24" dev "$2"
    run ip -n "$router" link set "$2" arp off up
    run ip -n "$1" address add "10.77.$3.1/24" dev "$device"
    run ip -n "$1" link set "$device" arp off up
    # A namespace's sysctl may refuse the algorithm; a route takes any, and reaches every program.
    run ip -n "$1" route add "$4" via "10.77.$3.254" congctl "$link_congestion" ||
        fail "cannot use congestion $link_congestion; load it with \`sudo modprobe tcp_$link_congestion\`"
}

make_pair() {
    device=wan link_mtu=$mtu link_congestion=$congestion
    add_router
    add_host "$sender" "$tcp_wmem" "$tcp_rmem"
    add_host "$receiver" "$tcp_wmem" "$tcp_rmem"
    add_end "$sender" to-sender 1 10.77.0.0/16
    add_end "$receiver" to-receiver 2 10.77.0.0/16
}

# add_link STANDBY INDEX. The first link has the pair's device and addresses, and each later one the next two subnets.
add_link() {
    router=$name:$1:router device=wan${2#0} near=$((2 * $2 + 1)) far=$((2 * $2 + 2))
    link_mtu=$(own "$1" mtu "$mtu") link_congestion=$(own "$1" congestion "$congestion")
    sender=$name:$(own "$1" upstream primary) own_wmem=$(own "$1" tcp_wmem '')
    add_router
    # tcp_wmem holds for a whole namespace, so a sender that has its own needs another.
    if [ -n "$own_wmem" ]; then
        sender=$name:$1:sender
        add_host "$sender" "$own_wmem" "$tcp_rmem"
    fi
    add_end "$sender" to-sender "$near" "10.77.$far.0/24"
    add_end "$name:$1" to-receiver "$far" "10.77.$near.0/24"
    echo "# $sender (10.77.$near.1) -- $name:$1 (10.77.$far.1)"
}

make_cluster() {
    add_host "$name:primary" "$tcp_wmem" "$tcp_rmem"
    for standby in $standbys; do
        add_host "$name:$standby" "$tcp_wmem" "$(own "$standby" tcp_rmem "$tcp_rmem")"
    done
    index=0
    for standby in $standbys; do
        add_link "$standby" "$index"
        index=$((index + 1))
    done
}

# Follows a standby's upstreams to the primary.
check_path() {
    node=$1 passed=$1
    while upstream=$(own "$node" upstream primary) && [ "$upstream" != primary ]; do
        is_standby "$upstream" || refuse "the upstream of $node: '$upstream' is an unknown standby; there are: $standbys"
        case " $passed " in
            *" $upstream "*) refuse "the upstreams form a cycle, $passed -> $upstream; let one follow the primary" ;;
        esac
        node=$upstream passed="$passed -> $upstream"
    done
}

check_cluster() {
    [ "$(echo "$standbys" | awk '{ print NF }')" -le 16 ] || refuse "a cluster has at most 16 standbys"
    ! is_standby primary || refuse "'primary' has a meaning of its own, and cannot name a standby"
    for entry in $own_settings; do
        is_standby "${entry%%:*}" || refuse "'${entry%%:*}' is an unknown standby; list it too, as in --standby ${entry%%:*}"
    done
    for standby in $standbys; do
        check_path "$standby"
    done
}

read_options "$@"
check_cluster
need_namespace_rights

if [ "$dry_run" = off ]; then
    remove_lab
    trap remove_lab EXIT
    trap 'exit 130' INT TERM HUP
fi

if [ -n "$standbys" ]; then
    make_cluster
else
    make_pair
fi
trap - EXIT
