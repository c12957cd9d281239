//! PostgreSQL's write-ahead log, for the tests of programs that read or send it.
//!
//! - A [`Generator`] makes any range of valid WAL, and knows where its records lie.
//! - A [`Verifier`] checks real or generated WAL as it streams past.
//! - A [`ChunkRule`] says where a sender ends each message.
//! - A [`MessageChecker`] names the first message that is too large, leaves a gap or splits a record.
//!
//! Nothing here panics on bad input, prints or does I/O. Pages are of 8KiB, and in this machine's byte order.
//!
//! # Examples
//!
//! Make WAL that is full of awkward record boundaries, and see that a flipped bit is found:
//!
//! ```
//! use walsim::wal::{Generator, Mix, Rule, Verifier};
//!
//! let mut wal = Generator::builder().mix(Mix::Boundary).seed(7).version("15".parse()?).build()?;
//! let start = wal.start();
//! let records: Vec<_> = wal.records(start..start + 100_000)?.collect();
//! let end = records[records.len() - 1].end;
//! let mut bytes = vec![0; (end - start) as usize];
//! wal.fill(start, &mut bytes)?;
//!
//! let mut verifier = Verifier::new(start, wal.segment_size());
//! verifier.feed(&bytes)?;
//! assert_eq!(verifier.verified(), Some(start..end));
//! assert_eq!(verifier.records(), records.len() as u64);
//!
//! bytes[100] ^= 1;
//! let error = Verifier::new(start, wal.segment_size()).feed(&bytes).unwrap_err();
//! assert_eq!(error.rule(), Rule::RecordCrc);
//! assert_eq!(error.position().to_string(), "0/1000028");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Check a sender's messages. The second one here ends in the middle of a record:
//!
//! ```
//! use walsim::wal::{ChunkRule, Generator, MessageChecker, MessageError, Mix};
//!
//! let mut wal = Generator::builder().mix(Mix::Fixed(1000)).build()?;
//! let (start, rule) = (wal.start(), ChunkRule::POSTGRESQL);
//! let mut checker = MessageChecker::new(start, wal.segment_size(), rule);
//!
//! let flushed = wal.record_at(start + 500_000)?.end;
//! let end = rule.message_end(start, flushed);
//! let mut message = vec![0; (end - start) as usize];
//! wal.fill(start, &mut message)?;
//! checker.check(start, &message)?;
//!
//! wal.fill(end, &mut message[..100])?;
//! let error = checker.check(end, &message[..100]).unwrap_err();
//! assert!(matches!(error, MessageError::SplitRecord { .. }));
//! assert_eq!(error.position(), end);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Only `api` and the three types that it shares are public. Inside walsim a position is `lsn::Lsn`, whose
// arithmetic is in `Size`. Only `storage` does I/O.

mod api;
pub(crate) mod chunk;
mod coverage;
mod crc;
mod history;
mod identity;
mod invalid;
mod locate;
pub(crate) mod lsn;
pub(crate) mod message_rules;
mod mix;
mod page;
mod record;
#[cfg(feature = "testkit")]
pub(crate) mod stats;
#[cfg(feature = "testkit")]
pub(crate) mod storage;
mod synthetic;
#[cfg(test)]
mod tests;
pub(crate) mod verifier;
mod version;

pub use api::{
    ArgumentError, ChunkRule, Generator, GeneratorBuilder, Lsn, MessageChecker, MessageError,
    Records, Rule, Verifier, VerifyError,
};
pub(crate) use coverage::{Abandoned, Coverage};
pub(crate) use history::History;
pub(crate) use identity::Identity;
pub(crate) use invalid::{InvalidWal, Violation};
pub(crate) use locate::locate_record;
pub use lsn::SegmentSize;
pub use mix::Mix;
pub(crate) use page::{LONG_HEADER, PAGE, PageHeader};
#[cfg(test)]
pub(crate) use synthetic::SYNTHETIC_START;
pub(crate) use synthetic::{Crashed, StableRng, Synthetic};
pub(crate) use verifier::{CutPoint, Expected};
pub use version::PgVersion;

/// The `N` bytes at `offset`. Callers decode them with `from_ne_bytes`, because WAL has the byte
/// order of the machine that wrote it.
#[inline]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[offset..offset + N]);
    field
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    // Without an early exit the loop is vectorised.
    bytes.iter().fold(0, |bits, byte| bits | byte) == 0
}
