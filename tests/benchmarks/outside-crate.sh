#!/usr/bin/env bash
# Usage: tests/bench outside-crate
# Uses the library as another crate would: by a git URL (the last commit), and from `cargo package` (the working tree).
set -euo pipefail
cd "$(dirname "$0")/../.."
repository=$PWD
scratch=$(mktemp -d)
export CARGO_TARGET_DIR=$scratch/target
trap 'rm -rf "$scratch"' EXIT

# Runs the manual's Rust example in a new crate, with walsim from the source that $2 describes.
try_from() {
    local crate=$scratch/$1 source=$2
    mkdir -p "$crate/src" "$crate/tests"
    touch "$crate/src/lib.rs"
    cp Cargo.lock "$crate"
    cp tests/clients/reader.rs "$crate/tests"
    cat >"$crate/Cargo.toml" <<TOML
[package]
name = "outside"
edition = "2021"

[dev-dependencies]
walsim = { $source, default-features = false, features = ["testkit", "linux"] }
TOML
    echo "== walsim from $1" >&2
    (cd "$crate" && cargo test --test reader)
}

try_from git "git = \"file://$repository\", rev = \"$(git rev-parse HEAD)\""

cargo package --quiet --locked --allow-dirty --no-verify
mkdir "$scratch/unpacked"
tar -xzf "$scratch"/target/package/walsim-*.crate -C "$scratch/unpacked" --strip-components=1
try_from package "path = \"$scratch/unpacked\""
