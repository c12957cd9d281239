//! The walsender.

mod chunk;

pub use chunk::{Boundary, ChunkRule, ChunkSize};
