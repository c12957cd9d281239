#!/bin/sh
# shellcheck source=netem/common.sh
. "$(dirname "$0")/common.sh"

usage() {
    cat <<END
Usage: ${0##*/} [options]

Shapes the link of a lab that setup made, replacing all earlier settings.

$(link_usage)
  --return-bandwidth RATE from the receiver to the sender (as --bandwidth)
  --loss-both-ways        lose packets from the receiver too
  --standby NAMES         in a cluster, the standbys whose links to shape
  --name NAME             the lab (walsim)
  --dry-run               print the commands and change nothing
END
}

loss_both_ways=off

option() {
    case $1 in
        return-bandwidth) return_bandwidth=$(rate_limit "$2") ;;
        loss-both-ways) loss_both_ways=$(switch "$2") ;;
        standby) add_standbys "$2" ;;
        *) link_option "$1" "$2" ;;
    esac
}

# shape DEVICE BITS_PER_SECOND LOSS SEED_OFFSET
#
# The device is the router's. On the sender's own, TCP would see netem's drops and its queue directly.
# shellcheck disable=SC2046 # The arguments are lists of plain words.
shape() {
    # Changing netem in place keeps whatever the new command leaves out, and the tbf under it.
    [ "$dry_run" = on ] || tc -n "$router" qdisc delete dev "$1" root 2>/dev/null || true
    # The size table takes the Ethernet header off, so that the bandwidth counts IP bytes.
    run_tc tc -n "$router" qdisc replace dev "$1" root handle 1: stab overhead -14 $(netem_arguments "$3" "$4")
    [ "$2" = 0 ] || run_tc tc -n "$router" qdisc replace dev "$1" parent 1:1 handle 2: $(tbf_arguments "$2" 0)
}

routers() {
    [ -n "$standbys" ] || echo "$name-router"
    for standby in $standbys; do
        echo "$name:$standby:router"
    done
}

read_options "$@"
for router in $(routers); do
    mtu=$(mtu_of to-receiver -n "$router")
    check_link
done
need_namespace_rights
need_lab

return_loss=0
[ "$loss_both_ways" = off ] || return_loss=$loss
# With one seed, all links would lose their packets together.
seed_offset=0
for router in $(routers); do
    mtu=$(mtu_of to-receiver -n "$router")
    shape to-receiver "$bandwidth" "$loss" "$seed_offset"
    shape to-sender "$return_bandwidth" "$return_loss" $((seed_offset + 1))
    seed_offset=$((seed_offset + 2))
done
