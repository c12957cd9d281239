//! WAL in segment files.
