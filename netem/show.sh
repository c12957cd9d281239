#!/bin/sh
# shellcheck source=netem/common.sh
. "$(dirname "$0")/common.sh"

usage() {
    cat <<END
Usage: ${0##*/} [options]

Shows a lab's routes, and each direction's qdiscs with their counters.
tbf's drops are the queue's; netem's are those and the losses together.

  --name NAME    the lab (walsim)
  --dry-run      print the commands instead
END
}

option() {
    unknown_option "$1"
}

read_options "$@"
need_namespace_rights
need_lab

echo "# $sender to $receiver"
run ip -n "$sender" route show 10.77.0.0/16
run tc -n "$router" -s qdisc show dev to-receiver
echo "# $receiver to $sender"
run ip -n "$receiver" route show 10.77.0.0/16
run tc -n "$router" -s qdisc show dev to-sender
