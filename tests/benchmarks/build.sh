#!/usr/bin/env bash
# Usage: tests/bench build [COMMIT]
# Times a first release build of the command and of the WAL library alone, beside that of a commit.
# The default is the first release. It takes six minutes on two idle cores, and 2 GB in TMPDIR.
set -euo pipefail
cd "$(dirname "$0")/../.."
commit=${1:-65c3130}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Builds the package in the current directory from nothing, and prints a row for it.
first_build() {
    local name=$1 crates TIMEFORMAT='%0R | %0U |'
    shift
    cargo fetch --quiet --locked
    crates=$(cargo tree --locked --edges normal,build --prefix none "$@" | cut -d' ' -f1,2 | sort -u | wc -l)
    printf '| %s | %s | ' "$name" "$crates"
    { time cargo build --quiet --release --locked --target-dir "$scratch/target" "$@"; } 2>&1
    rm -rf "$scratch/target"
}

printf '| Build | Crates | Seconds | CPU seconds |\n|---|---|---|---|\n'
git archive --prefix=other/ "$commit" | tar -xC "$scratch"
(cd "$scratch/other" && first_build "The command at $commit")
first_build 'The command'
first_build 'The WAL library' --no-default-features
