//! What `wal_compression` would do to the WAL of `wal_dir`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::open_source;
use crate::results::CompressedShares;
use crate::spec::{RunSpec, WalOrigin};
use crate::values::units::Size;
use crate::wal::lsn::Span;
use crate::wal::stats::Method;
use crate::wal::storage;

/// Counting more than this could take far longer than the run did.
const MOST_COUNTED: Size = Size::mib(8192);

/// None for other WAL, and where there is no figure that the WAL's own server could reach.
pub fn compressed_shares(spec: &RunSpec) -> Option<CompressedShares> {
    // Counting takes every core, so the runs of a sweep share one count.
    static KNOWN: Mutex<BTreeMap<PathBuf, Option<CompressedShares>>> = Mutex::new(BTreeMap::new());
    let mut source = spec.source().filter(|_| may_fill_a_link(spec))?.clone();
    source.volume = None;
    let WalOrigin::Directory(path) = &source.origin else {
        return None;
    };
    *KNOWN.lock().ok()?.entry(path.clone()).or_insert_with(|| {
        let mut wal = open_source(&source).ok()?;
        wal.freeze();
        let span = Span {
            start: wal.start(),
            end: wal.end(),
        };
        let is_in_reach =
            span.size() <= MOST_COUNTED && Method::has_lz4_and_zstd(wal.identity().magic);
        is_in_reach.then(|| count(path, span))?
    })
}

/// Only the advice of more bandwidth uses the count.
fn may_fill_a_link(spec: &RunSpec) -> bool {
    spec.topology.standbys().any(|standby| {
        let link = spec.topology.link_to(standby);
        let sharers = spec
            .topology
            .standbys_on(spec.topology.uplink(standby).link);
        link.payload_rate()
            .is_some_and(|rate| rate.size_in(link.rtt / sharers / 2) <= spec.window(standby))
    })
}

fn count(path: &Path, span: Span) -> Option<CompressedShares> {
    let [lz4, zstd] = storage::count(path, storage::Branch::Newest, span)
        .ok()?
        .stats
        .stream_shares()?;
    Some(CompressedShares { lz4, zstd })
}
