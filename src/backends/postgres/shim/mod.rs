//! The lab's side of `shim.c`.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use crate::values::failure::{Context, Result};
use crate::values::units::{Rate, Size};
use crate::wal::lsn::Lsn;

/// Empty on systems other than Linux.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const FLUSH_WORDS: usize = 7;
/// As much as a FIFO holds.
const READ_BYTES: usize = (64 << 10) / (8 * FLUSH_WORDS) * (8 * FLUSH_WORDS);

#[derive(Debug, Clone, Copy)]
pub enum Disk {
    Real,
    Simulated { fsync: Duration, rate: Option<Rate> },
}

/// Makes `server` load the library, and report its flushes to `fifo`.
pub fn preload(server: &mut Command, library: &Path, disk: Disk, fifo: Option<&Path>) {
    server
        .env("LD_PRELOAD", library)
        .envs(fifo.map(|fifo| ("WALSIM_FLUSHES", fifo)));
    if let Disk::Simulated { fsync, rate } = disk {
        server.env("WALSIM_FSYNC_NS", fsync.as_nanos().to_string());
        server.envs(rate.map(|rate| {
            (
                "WALSIM_DISK_RATE",
                rate.bits_per_second().div_ceil(8).to_string(),
            )
        }));
    }
}

/// Makes each read of a table or an index take `latency` in a server that loads the library.
pub fn delay_reads(server: &mut Command, latency: Duration) {
    server.env("WALSIM_READ_NS", latency.as_nanos().to_string());
}

/// Lets no sync of a server that loads the library end within `stalls`, which are in order.
pub fn stall_syncs(server: &mut Command, stalls: &[Range<Instant>]) -> Result<()> {
    let (now, monotonic) = now_on_both_clocks()?;
    let edges = stalls.iter().flat_map(|stall| [stall.start, stall.end]);
    let edges = edges.map(|edge| (monotonic + (edge - now)).as_nanos().to_string());
    server.env("WALSIM_STALLS", Vec::from_iter(edges).join(" "));
    Ok(())
}

/// The second is `CLOCK_MONOTONIC`, which the shim goes by.
fn now_on_both_clocks() -> Result<(Instant, Duration)> {
    let (now, monotonic) = (Instant::now(), ClockId::CLOCK_MONOTONIC.now());
    Ok((now, monotonic.or_fail("cannot read the clock")?.into()))
}

/// Makes `pgbench` write its log of transactions to `fifo`.
pub fn preload_into_pgbench(pgbench: &mut Command, library: &Path, fifo: &Path) {
    pgbench
        .env("LD_PRELOAD", library)
        .env("WALSIM_TRANSACTIONS", fifo);
}

/// It is opened for writing too, so that reading never meets an end.
pub fn open_fifo(path: &Path) -> Result<File> {
    let fifo = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    fifo.or_fail(format_args!("cannot open {}", path.display()))
}

/// One flush of received WAL, or the start of a stream.
#[derive(Debug, Clone, Copy)]
pub struct Flush {
    pub took: Duration,
    pub ended: Instant,
    /// It is [`Lsn::INVALID`] at the start of a stream.
    pub position: Lsn,
    /// Whether it ended where a message does. One at a segment's end may not.
    pub is_whole: bool,
    /// The messages received since the previous flush.
    pub messages: u64,
    pub largest_message: Size,
    /// The WAL receiver's process. Each connection has a new one.
    pub pid: u32,
}

pub struct Flushes {
    fifo: File,
    buffer: Vec<u8>,
    epoch: Instant,
    /// The same moment on `CLOCK_MONOTONIC`, which the shim reports in.
    monotonic_epoch: Duration,
}

impl Flushes {
    pub fn open(fifo: &Path) -> Result<Self> {
        let (epoch, monotonic_epoch) = now_on_both_clocks()?;
        Ok(Self {
            fifo: open_fifo(fifo)?,
            buffer: vec![0; READ_BYTES],
            epoch,
            monotonic_epoch,
        })
    }

    /// The flushes that have ended since the last call.
    pub fn take(&mut self) -> Result<Vec<Flush>> {
        let length = match self.fifo.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            outcome => outcome.or_fail("cannot read the standby's flushes")?,
        };
        let reports = self.buffer[..length]
            .as_chunks::<8>()
            .0
            .as_chunks::<FLUSH_WORDS>()
            .0;
        let flush = |report: &[[u8; 8]; FLUSH_WORDS]| {
            let [started, ended, position, received, messages, largest, pid] =
                report.map(u64::from_ne_bytes);
            Flush {
                took: Duration::from_nanos(ended.saturating_sub(started)),
                ended: self.epoch
                    + Duration::from_nanos(ended).saturating_sub(self.monotonic_epoch),
                position: Lsn(position),
                is_whole: position == received,
                messages,
                largest_message: Size(largest),
                pid: pid as u32,
            }
        };
        Ok(reports.iter().map(flush).collect())
    }
}
