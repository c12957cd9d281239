//! The loops' traits, implemented with real bytes: sockets, TLS, the protocol's sessions, and WAL.

mod channel;
pub mod client;
mod clock;
mod meter;
mod poller;
pub mod probe;
pub mod round_trip;
pub mod server;
mod socket;
mod source;

pub use clock::{RealClock, event_loop, on_own_runtime, timestamp};
pub use meter::{Meter, Usage};
pub use poller::Wait;
pub use socket::{KernelSocket, Socket};
pub use source::Source;

#[cfg(test)]
mod tests;
