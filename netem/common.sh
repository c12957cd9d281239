# shellcheck shell=sh disable=SC2034
# What the scripts share: options, walsim's spellings, and the qdiscs of one direction.

set -eu
PATH=$PATH:/usr/sbin:/sbin
export LC_ALL=C

name=walsim
dry_run=off

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

refuse() {
    echo "${0##*/}: $*" >&2
    exit 2
}

# Every change to the system goes through here.
run() {
    if [ "$dry_run" = on ]; then
        echo "$*"
    else
        "$@"
    fi
}

lower() {
    case $1 in
        *[A-Z]*) printf '%s\n' "$1" | tr '[:upper:]' '[:lower:]' ;;
        *) printf '%s\n' "$1" ;;
    esac
}

# Calls the script's own `option NAME VALUE` for each --name value and --name=value.
read_options() {
    while [ $# -gt 0 ]; do
        case $1 in
            -h | --help) usage && exit 0 ;;
            --*_*) flag=$(printf '%s\n' "${1%%=*}" | tr _ -) ;;
            --*) flag=${1%%=*} ;;
            *) refuse "unexpected argument '$1'; see --help" ;;
        esac
        flag=${flag#--}
        if [ "$1" != "${1#*=}" ]; then
            value=${1#*=}
        elif stands_alone "$flag" "${2--}"; then
            value=on
        elif [ $# -gt 1 ]; then
            value=$2
            shift
        else
            refuse "--$flag needs a value; see --help"
        fi
        shift
        case $flag in
            dry-run) dry_run=$(switch "$value") ;;
            name) name=$(word "$value") ;;
            *) option "$flag" "$value" ;;
        esac
    done
    sender=$name-sender router=$name-router receiver=$name-receiver
}

# stands_alone FLAG NEXT_WORD: whether it is a switch with no on or off after it.
stands_alone() {
    case $1:$2 in
        dry-run:-* | reorder:-* | loss-both-ways:-* | undo:-*) return 0 ;;
        *) return 1 ;;
    esac
}

unknown_option() {
    case $1 in
        latency | delay | ping | round-trip) refuse "unknown option --$1; did you mean --rtt, the round trip?" ;;
        packet-loss) refuse "unknown option --$1; did you mean --loss?" ;;
    esac
    refuse "unknown option --$1; see --help"
}

switch() {
    case $(lower "$1") in
        on | true | yes | 1) echo on ;;
        off | false | no | 0) echo off ;;
        *) refuse "--$flag: '$1' is not one of on, off" ;;
    esac
}

word() {
    case $1 in
        '' | [.-]* | *[!A-Za-z0-9_.-]*) refuse "--$flag: '$1' is not a name of letters, digits, '.', '_' and '-'" ;;
    esac
    echo "$1"
}

# The standbys of a cluster, in order and with a space between them. A lab without any is a pair.
standbys=''

# Prints the name in lower case, since letter case does not tell standbys apart.
standby_name() {
    word "$(lower "$1")"
}

is_standby() {
    case " $standbys " in
        *" $1 "*) return 0 ;;
        *) return 1 ;;
    esac
}

# add_standbys NAME,NAME,...
add_standbys() {
    case $1 in
        *=*) refuse "--standby takes only names here; write, say, --standby virginia --rtt 86ms" ;;
    esac
    rest=$1,
    while [ -n "$rest" ]; do
        standby=$(standby_name "$(printf '%s\n' "${rest%%,*}" | awk '{ $1 = $1; print }')")
        rest=${rest#*,}
        ! is_standby "$standby" || refuse "--standby: '$standby' is a duplicate name"
        standbys=${standbys:+$standbys }$standby
    done
}

# whole TEXT LEAST MOST
whole() {
    awk 'BEGIN { if (ARGV[1] !~ /^[0-9]+$/ || ARGV[1] + 0 < ARGV[2] + 0 || ARGV[1] + 0 > ARGV[3] + 0) exit 1
        printf "%.0f\n", ARGV[1] }' "$@" || refuse "--$flag: '$1' is not a whole number from $2 to $3"
}

# quantity KIND TEXT prints a time in microseconds, a rate in bits a second, a size in bytes, or a
# share in parts per billion. tc never sees the user's own spelling: it reads `mbps` as megabytes.
quantity() {
    awk '
    function bytes(unit) {
        if (unit ~ /^(b|bytes?)$/) return 1
        return unit ~ /^[kmgt](b|ib)?$/ ? power(1024, unit) : 0
    }
    function power(base, unit,    n, result) {
        result = 1
        for (n = index("kmgt", substr(unit, 1, 1)); n > 0; n--) result *= base
        return result
    }
    # A capital B is bytes. Where the letter and the habit disagree, as in Mb/s and MBPS, it is refused.
    function rate(unit,    slash, amount, seconds) {
        if (unit ~ /Bps$/) return 8 * bytes(tolower(substr(unit, 1, length(unit) - 2)))
        if (unit ~ /B[pP][sS]$/ || unit ~ /^(kb|[KMGT][iI]?b|[kmgt]Ib) *\//) return 0
        unit = tolower(unit)
        if (unit ~ /^[kmgt]?(bits?|bps)$/) return power(1000, unit)
        slash = match(unit, / *\/ */)
        amount = substr(unit, 1, slash - 1)
        seconds = scale("time", substr(unit, slash + RLENGTH)) / 1e6
        if (!slash || seconds < 1) return 0
        return (amount ~ /^[kmgt]?bits?$/ ? power(1000, amount) : 8 * bytes(amount)) / seconds
    }
    function scale(kind, unit) {
        if (kind == "rate") return rate(unit)
        unit = tolower(unit)
        if (kind == "share") return unit == "%" ? 1e7 : 0
        if (kind == "size") return unit == "" ? 1 : bytes(unit)
        if (unit ~ /^(d|days?)$/) return 864e8
        if (unit ~ /^(ns|nsec|nanos)$/) return 1e-3
        if (unit ~ /^(us|usec|µs|μs)$/) return 1
        if (unit ~ /^(ms|msec|millis)$/) return 1e3
        if (unit ~ /^(s|secs?|seconds?)$/) return 1e6
        if (unit ~ /^(m|mins?|minutes?)$/) return 6e7
        return unit ~ /^(h|hrs?|hours?)$/ ? 36e8 : 0
    }
    BEGIN {
        kind = ARGV[1]; text = ARGV[2]; gsub(/^ +| +$/, "", text)
        if (text == "") exit 1
        if (text ~ /^0*\.?0*$/ && text != ".") text = ""
        # Only a time may have several parts, as in 1h 30min.
        for (parts = 0; text != ""; parts++) {
            if ((parts && kind != "time") || !match(text, /^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/)) exit 1
            number = substr(text, 1, RLENGTH); text = substr(text, RLENGTH + 1)
            match(text, /^[^0-9]*/)
            unit = substr(text, 1, RLENGTH); text = substr(text, RLENGTH + 1)
            gsub(/^ +| +$/, "", unit)
            if (!scale(kind, unit)) exit 1
            total += number * scale(kind, unit)
        }
        if (total > (kind == "share" ? 1e9 : 1e15)) exit 1
        printf "%.0f\n", total
    }' "$1" "$2" && return
    case $1 in
        time) refuse "--$flag: '$2' is not a time; write, say, 80ms, 0.5ms or 30min" ;;
        rate) refuse "--$flag: '$2' is not a rate that is clearly in bits or in bytes; write, say, 100Mbit (bits), 40MiB/s (bytes) or unlimited" ;;
        size) refuse "--$flag: '$2' is not a size; write, say, 128KiB or 16MiB" ;;
        share) refuse "--$flag: '$2' is not a share from 0% to 100%; write, say, 0.1%" ;;
    esac
}

# Prints 0 for no limit.
rate_limit() {
    if [ "$(lower "$1")" = unlimited ]; then
        echo 0
        return
    fi
    bits=$(quantity rate "$1") || exit
    [ "$bits" -ge 8000 ] || refuse "--$flag: '$1' is under 8kbit; write unlimited for no limit"
    case $1 in
        *[!i]b/*) echo "${0##*/}: note: --$flag $1 is taken for bytes; for bits, write it like 100Mbit" >&2 ;;
    esac
    echo "$bits"
}

calculate() {
    awk "BEGIN { printf \"$1\", $2 }"
}

link_usage() {
    cat <<'END'
  --profile NAME          cross-zone, cross-region, us-coast-to-coast, transatlantic,
                          europe-singapore, europe-sydney, leo-satellite or geo-satellite
  --rtt TIME              round trip, half of it each way (80ms)
  --jitter TIME           each way's delay is uniform within this much (0)
  --reorder               let jitter reorder packets
  --loss SHARE            of wire segments, as in 0.1% (0)
  --loss-burst N          mean length of a run of losses (1: independent)
  --bandwidth RATE        IP bytes, as in 100Mbit, 40MiB/s or unlimited (1Gbit)
  --queue SIZE            drop-tail queue (auto: one bandwidth-delay product, with a floor)
  --seed N                for netem's random choices, where tc and the kernel take one
END
}

rtt='' jitter=0 reorder=off loss=0 loss_burst=1 bandwidth='' return_bandwidth='' queue='' seed=''
usual_rtt=80000 usual_bandwidth=1000000000 usual_return_bandwidth=''

link_option() {
    case $1 in
        profile) use_profile "$2" ;;
        rtt) rtt=$(quantity time "$2") ;;
        jitter) jitter=$(quantity time "$2") ;;
        reorder) reorder=$(switch "$2") ;;
        loss) loss=$(quantity share "$2") ;;
        loss-burst) loss_burst=$(whole "$2" 1 10000) ;;
        bandwidth) bandwidth=$(rate_limit "$2") ;;
        queue) if [ "$(lower "$2")" = auto ]; then queue=''; else queue=$(quantity size "$2"); fi ;;
        seed) seed=$(whole "$2" 0 18446744073709551615) && seed=$(calculate %.0f "$seed % 4294967295") ;;
        *) unknown_option "$1" ;;
    esac
}

use_profile() {
    case $(lower "$1" | tr _ -) in
        cross-zone) usual_rtt=2000 ;;
        cross-region) usual_rtt=17000 ;;
        us-coast-to-coast) usual_rtt=74000 ;;
        transatlantic) usual_rtt=86000 ;;
        europe-singapore) usual_rtt=171000 ;;
        europe-sydney) usual_rtt=265000 ;;
        leo-satellite) usual_rtt=40000 usual_bandwidth=105000000 usual_return_bandwidth=12000000 ;;
        geo-satellite) usual_rtt=613000 ;;
        *) refuse "--profile: '$1' is not a profile; see --help" ;;
    esac
}

# mtu_of DEVICE [OPTIONS OF ip]: 1500 if it cannot be read, as in a dry run.
mtu_of() {
    device=$1
    shift
    ip "$@" -o link show dev "$device" 2>/dev/null | awk '{ mtu = $5 } END { print mtu ? mtu : 1500 }'
}

# Fills in the defaults and refuses what walsim refuses. Needs $mtu.
check_link() {
    rtt=${rtt:-$usual_rtt}
    bandwidth=${bandwidth:-$usual_bandwidth}
    return_bandwidth=${return_bandwidth:-${usual_return_bandwidth:-$bandwidth}}
    [ "$rtt" -le 10000000 ] || refuse "--rtt is over the limit of 10s"
    [ $((2 * jitter)) -le "$rtt" ] || refuse "--jitter is more than the delay each way, which is half of --rtt"
    [ "$jitter" -le 2000000 ] || refuse "--jitter is over 2s, which netem would silently lower"
    [ "$loss_burst" = 1 ] || [ $((loss * (loss_burst + 1))) -le $((1000000000 * loss_burst)) ] ||
        refuse "bursts of $loss_burst segments cannot lose that much; raise --loss-burst or lower --loss"
    [ "${queue:-$mtu}" -ge "$mtu" ] || refuse "--queue cannot hold one packet of $mtu bytes"
    for bits in "$bandwidth" "$return_bandwidth"; do
        [ "$bits" = 0 ] || [ "$(calculate %.0f "$bits * $rtt / 16e6 + $(queue_bytes "$bits")")" -le 2147483648 ] ||
            refuse "this link would hold over 2GiB in flight; lower --bandwidth, --rtt or --queue"
    done
}

# One bandwidth-delay product; at least 256KiB or 100 ms, whichever is less, and ten packets.
queue_bytes() {
    bytes=$(calculate %.0f "int($1 * $rtt / 8e6)")
    floor=$(($1 / 80 < 262144 ? $1 / 80 : 262144))
    floor=$((floor > 10 * mtu ? floor : 10 * mtu))
    echo "${queue:-$((bytes > floor ? bytes : floor))}"
}

# netem_arguments LOSS SEED_OFFSET
#
# netem only delays and loses. Its `limit` counts the packets that wait out the delay together with
# those that queue, so it is set out of reach, and the queue is tbf's, in bytes.
netem_arguments() {
    printf 'netem limit 50000000 delay %sus' $((rtt / 2))
    if [ "$jitter" != 0 ]; then
        printf ' %sus' "$jitter"
        # With any rate, netem keeps packets in order.
        [ "$reorder" = on ] || printf ' rate 1000000mbit'
    fi
    if [ "$1" != 0 ] && [ "$loss_burst" = 1 ]; then
        calculate ' loss random %.7f%%' "$1 / 1e7"
    elif [ "$1" != 0 ]; then
        # netem's `loss` with a correlation drops almost nothing, so bursts take its Gilbert-Elliott model.
        calculate ' loss gemodel %.9f%% %.9f%%' "100 * $1 / (1e9 - $1) / $loss_burst, 100 / $loss_burst"
    fi
    if [ -n "$seed" ] && tc qdisc add netem help 2>&1 | grep -q seed; then
        printf ' seed %s' $((seed + $2))
    fi
}

# tbf_arguments BITS_PER_SECOND HEADER_BYTES, where tbf counts that many bytes before each IP packet.
tbf_arguments() {
    frame=$((mtu + $2))
    # A late timer loses whatever the bucket cannot hold, so it holds a millisecond.
    burst=$(($1 / 8000 > 2 * frame ? $1 / 8000 : 2 * frame))
    calculate 'tbf rate %.0fbit burst %.0f limit %.0f' \
        "$1 * $frame / $mtu, $burst, $(queue_bytes "$1") * $frame / $mtu"
}

need_program() {
    [ "$dry_run" = on ] || command -v "$1" >/dev/null || fail "$1 is not installed; install the package $2"
}

# need_capability BIT NAME
need_capability() {
    [ "$dry_run" = off ] || return 0
    held=$(awk '$1 == "CapEff:" { print substr($2, 9) }' /proc/self/status 2>/dev/null) || fail "this needs Linux"
    [ $((0x$held >> $1 & 1)) = 1 ] ||
        fail "this needs root ($2): run it with sudo, or use \`walsim run\`, which can do without"
}

need_namespace_rights() {
    need_capability 12 CAP_NET_ADMIN
    need_capability 21 CAP_SYS_ADMIN
    need_program ip iproute2
    need_program tc iproute2
}

has_namespace() {
    [ -e "/run/netns/$1" ]
}

# A cluster's namespaces are LAB:NODE and LAB:STANDBY:JOB. No name has a colon, so no other lab's begin like them.
cluster_namespaces() {
    for path in "/run/netns/$name:"*; do
        [ ! -e "$path" ] || echo "${path##*/}"
    done
}

existing_standbys() {
    cluster_namespaces | awk -F: '$3 == "router" { printf "%s%s", count++ ? " " : "", $2 }'
}

# Checks that the links to $standbys exist, or the pair's link if there are none.
need_lab() {
    [ "$dry_run" = off ] || return 0
    existing=$(existing_standbys)
    has_namespace "$name-router" || [ -n "$existing" ] || fail "there is no lab called $name; run setup first"
    [ -n "$standbys" ] || [ -z "$existing" ] || refuse "$name is a cluster; choose with --standby from: $existing"
    for standby in $standbys; do
        [ -n "$existing" ] || refuse "$name is a pair, which has one link; leave out --standby"
        has_namespace "$name:$standby:router" || refuse "'$standby' is an unknown standby; there are: $existing"
    done
}

# Runs a `tc qdisc` command, and explains the error of a kernel that lacks the qdisc.
run_tc() {
    if said=$(run "$@" 2>&1); then
        [ -z "$said" ] || echo "$said"
        return
    fi
    case $said in
        *"qdisc kind is unknown"* | *"Specified qdisc not found"* | *"No such file or directory"*)
            fail "this kernel lacks netem or tbf; try \`sudo modprobe -a sch_netem sch_tbf\` (Fedora and RHEL" \
                "have them in kernel-modules-extra), or use \`--link tun\`, which needs neither"
            ;;
        *) fail "\`$*\` failed: $said" ;;
    esac
}

remove_lab() {
    for namespace in "$name-sender" "$name-router" "$name-receiver" $(cluster_namespaces); do
        if [ "$dry_run" = on ] || has_namespace "$namespace"; then
            run ip netns delete "$namespace"
        fi
    done
}
