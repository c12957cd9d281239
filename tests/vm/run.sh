#!/bin/sh
# Usage: run.sh BINARIES COMMAND
# Runs a shell command as root on Debian's kernel, which has netem, and exits with its status.
# The machine has no network device. It sees /usr, the checkout and the directory BINARIES, read-only.
#
# Its clock counts instructions, one a nanosecond, and skips idle time. So what is measured inside
# depends neither on the speed of software emulation nor on what else this machine is doing.
set -eu
checkout=$(cd "$(dirname "$0")/../.." && pwd)
binaries=$(cd "$1" && pwd)
cache=$checkout/target/vm
"$checkout/tests/vm/kernel.sh" "$cache"

job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT
trap 'exit 130' INT TERM
echo "$checkout" >"$job/checkout"
echo "$binaries" >"$job/binaries"
printf '%s\n' "$2" >"$job/command"

shared=local,security_model=none,multidevs=remap
# qemu translates a program again for each address that it is loaded at, so those are not randomised.
timeout --foreground "${WALSIM_VM_SECONDS:-900}" qemu-system-x86_64 \
    -accel tcg -icount shift=0,sleep=off -cpu qemu64,+sse4.2,+sse4.1,+ssse3,+popcnt -m 1536 \
    -nodefaults -nic none -display none -serial stdio -no-reboot \
    -kernel "$cache/vmlinuz" -initrd "$cache/initramfs" \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off tsc=reliable cryptomgr.notests norandmaps nokaslr init_on_alloc=0' \
    -virtfs "$shared,mount_tag=job,path=$job" \
    -virtfs "$shared,mount_tag=usr,path=/usr,readonly=on" \
    -virtfs "$shared,mount_tag=alternatives,path=/etc/alternatives,readonly=on" \
    -virtfs "$shared,mount_tag=checkout,path=$checkout,readonly=on" \
    -virtfs "$shared,mount_tag=binaries,path=$binaries,readonly=on" </dev/null
exit "$(cat "$job/status")"
