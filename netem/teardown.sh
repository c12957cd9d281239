#!/bin/sh
# shellcheck source=netem/common.sh
. "$(dirname "$0")/common.sh"

usage() {
    cat <<END
Usage: ${0##*/} [options]

Removes a lab, or whatever part of it exists. Programs still running in it lose their link.

  --name NAME    the lab (walsim)
  --dry-run      print the commands and change nothing
END
}

option() {
    unknown_option "$1"
}

read_options "$@"
need_namespace_rights
remove_lab
