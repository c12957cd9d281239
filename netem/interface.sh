#!/bin/sh
# shellcheck source=netem/common.sh
. "$(dirname "$0")/common.sh"

usage() {
    cat <<END
Usage: ${0##*/} --device NAME (--port N | --peer ADDRESS) [options]
       ${0##*/} --device NAME --undo

Shapes what leaves a real interface for one port or peer, until a timer undoes it. Other traffic
is left alone. It is one direction, with half of --rtt: run it on both hosts.

  --device NAME           the interface
  --port N                TCP or UDP, at either end
  --peer ADDRESS          IPv4 or IPv6, with an optional /prefix; with --port, both must match
  --for TIME              when to undo it (10min)
  --undo                  undo it now
$(link_usage)
  --dry-run               print the commands and change nothing
END
}

interface='' port='' peer='' lifetime=600000000 undo=off
# Marks the root qdisc as this script's.
root=77:

option() {
    case $1 in
        device) interface=$(word "$2") ;;
        port) port=$(whole "$2" 1 65535) ;;
        peer)
            case $2 in
                '' | *[!0-9A-Fa-f.:/]*) refuse "--peer: '$2' is not an IP address" ;;
            esac
            peer=$2
            ;;
        for) lifetime=$(quantity time "$2") ;;
        undo) undo=$(switch "$2") ;;
        *) link_option "$1" "$2" ;;
    esac
}

root_handle() {
    tc qdisc show dev "$interface" root | awk '{ print $3; exit }'
}

unshape() {
    if [ "$dry_run" = on ] || [ "$(root_handle)" = "$root" ]; then
        run tc qdisc delete dev "$interface" root
    fi
}

# The timer is a process of its own, so that it survives the session that the shaping may cut off.
# It leaves as soon as its own netem is gone, and so never undoes a later run's.
start_timer() {
    seconds=$(((lifetime + 999999) / 1000000))
    if [ "$dry_run" = on ]; then
        echo "# in $seconds s: tc qdisc delete dev $interface root"
        return
    fi
    # shellcheck disable=SC2016
    setsid sh -c '
        trap "" HUP
        end=$(($(date +%s) + $3))
        while sleep 1 && tc qdisc show dev "$1" | grep -q "^qdisc netem $2 "; do
            [ "$(date +%s)" -lt "$end" ] || exec tc qdisc delete dev "$1" root
        done' walsim-netem-timer "$interface" "$netem" "$seconds" </dev/null >/dev/null 2>&1 &
    echo "Shaping $interface for $seconds s; --undo ends it sooner."
}

# add_filters PROTOCOL U32_FAMILY PRIORITY
# shellcheck disable=SC2086 # Each match is a list of plain words.
add_filters() {
    to_peer=${peer:+match $2 dst $peer}
    for end in ${port:+sport} dport; do
        run tc filter add dev "$interface" parent "$root" protocol "$1" prio "$3" u32 \
            $to_peer ${port:+match $2 $end $port 0xffff} flowid "${root}2"
    done
}

# shellcheck disable=SC2046 # The arguments are lists of plain words.
shape() {
    # Every packet takes the first band unless a filter says otherwise.
    run_tc tc qdisc replace dev "$interface" root handle "$root" prio bands 2 priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
    # tbf cuts up an offloaded packet that is larger than its bucket, so netem sees wire segments.
    run_tc tc qdisc replace dev "$interface" parent "${root}2" handle 78: \
        tbf rate 100000mbit burst $((mtu + 64)) limit $((mtu + 64))
    run_tc tc qdisc replace dev "$interface" parent 78:1 handle "$netem" $(netem_arguments "$loss" 0)
    [ "$bandwidth" = 0 ] ||
        run_tc tc qdisc replace dev "$interface" parent "${netem}1" handle 79: $(tbf_arguments "$bandwidth" 14)
    # Nothing is shaped until the filters are in, so there is no moment without a timer.
    start_timer
    case $peer in
        *:*) add_filters ipv6 ip6 2 ;;
        ?*) add_filters ip ip 1 ;;
        *) add_filters ip ip 1 && add_filters ipv6 ip6 2 ;;
    esac
}

read_options "$@"
[ -n "$interface" ] || refuse "name the interface with --device; see --help"
[ "$undo" = on ] || [ -n "$port$peer" ] ||
    refuse "give --port or --peer: shaping everything could cut off your own session"
[ "$lifetime" -gt 0 ] || refuse "--for must be more than 0"
mtu=$(mtu_of "$interface")
check_link
need_capability 12 CAP_NET_ADMIN
need_program tc iproute2
need_program setsid util-linux
[ "$dry_run" = on ] || ip link show dev "$interface" >/dev/null 2>&1 || refuse "there is no interface $interface"

if [ "$undo" = on ]; then
    unshape
    exit
fi

# A handle of this run's own, by which its timer knows it.
netem=$(printf '%x:' $((0x100 + $$ % 0x7000)))
if [ "$dry_run" = off ]; then
    # Deleting the root brings back the kernel's default, but not a qdisc that somebody set up.
    case $(root_handle) in
        '' | 0: | "$root") ;;
        *) fail "$interface has a qdisc of its own, which could not be put back; see \`tc qdisc show dev $interface\`" ;;
    esac
    unshape
    trap unshape EXIT
    trap 'exit 130' INT TERM HUP
fi
shape
trap - EXIT
