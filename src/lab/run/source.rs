//! The WAL, the load and the server of a simulated primary.

use crate::backends::transport::Source;
use crate::backends::transport::server::Server;

use crate::replication::primary::{Load, Primary};
use crate::replication::streaming::Shared;
use crate::spec::{ServerSpec, SourceSpec, WalOrigin};
use crate::values::failure::Result;
use crate::wal::Identity;
use crate::wal::lsn::Span;
use crate::wal::storage::{Branch, WalDirectory};

/// A run only measures, so any branch of an archive will do for it.
pub fn open_source(spec: &SourceSpec) -> Result<Source> {
    open_branch(spec, Branch::Newest)
}

pub fn open_branch(spec: &SourceSpec, branch: Branch) -> Result<Source> {
    let mut source = match &spec.origin {
        &WalOrigin::Synthetic {
            version,
            segment_size,
            records,
            seed,
        } => Source::synthetic(
            Identity::synthetic(version, seed).with_segment_size(segment_size),
            records,
            seed,
        ),
        WalOrigin::Directory(path) => Source::real(WalDirectory::open(path, branch)?),
        WalOrigin::ContinuedDirectory {
            path,
            records,
            seed,
        } => Source::continued(WalDirectory::open(path, branch)?, *records, *seed)?,
    };
    if let Some(volume) = spec.volume {
        source.limit(volume, spec.boundary)?;
    }
    Ok(source)
}

/// The primary that writes `source` as the run goes. A backlog needs none.
pub fn primary_for(load: &Load, source: &mut Source) -> Option<Shared<Primary>> {
    if !load.crashes.is_empty() {
        source.allow_crashes();
    }
    let span = Span {
        start: source.fresh_start(),
        end: source.end(),
    };
    let primary = || Primary::new(load.clone(), Box::new(source.clone()), span);
    (!load.is_backlog()).then(|| Shared::new(primary()))
}

/// The server trusts everyone, in the clear, until it is told otherwise.
pub fn server_for(spec: &ServerSpec, mut source: Source) -> Server {
    let primary = primary_for(&spec.load, &mut source);
    let mut server = Server::new(source, spec.sender, primary);
    server.wait = spec.wait;
    server.compression = spec.compression;
    server.rows = spec.rows.clone();
    server
}
