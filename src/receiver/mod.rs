//! The walreceiver.

mod fsync;

pub use fsync::Fsync;
