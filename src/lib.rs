//! A lab for PostgreSQL WAL streaming over long links.

mod analysis;
mod conninfo;
mod failure;
mod link;
mod lsn;
mod postgres;
mod report;
mod shaper;
mod stats;
mod storage;
mod sweep;
mod sys;
mod tcp;
#[cfg(test)]
mod testing;
mod units;
mod wal;
