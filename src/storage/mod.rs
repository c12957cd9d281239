//! Segment files: reading them as people keep them, and writing them as `pg_receivewal` does.

mod catalog;
mod directory;
mod file;
mod name;
mod scan;
mod segments;
#[cfg(test)]
mod tests;
mod writer;

pub use directory::WalDirectory;
pub use scan::{Checked, check};
pub use writer::SegmentWriter;
