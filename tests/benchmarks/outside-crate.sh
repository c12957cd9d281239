#!/usr/bin/env bash
# Usage: tests/bench outside-crate
# Uses the library as another crate would: by a git URL (the last commit), and from `cargo package` (the working tree).
# It builds in the repository's target directory, with the same versions and profile, so only walsim is compiled again.
set -euo pipefail
cd "$(dirname "$0")/../.."
repository=$PWD
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$repository/target}
scratch=$(mktemp -d)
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

[profile.dev]
opt-level = 1
debug = "line-tables-only"

[profile.dev.package."*"]
debug = false

[profile.dev.package.walsim]
opt-level = 0
TOML
    echo "== walsim from $1" >&2
    (cd "$crate" && cargo test --test reader)
}

try_from git "git = \"file://$repository\", rev = \"$(git rev-parse HEAD)\""

cargo package --quiet --locked --allow-dirty --no-verify --target-dir "$scratch/target"
mkdir "$scratch/unpacked"
tar -xzf "$scratch"/target/package/walsim-*.crate -C "$scratch/unpacked" --strip-components=1
try_from package "path = \"$scratch/unpacked\""
