//! What a link does to a packet. No I/O and no clock: the caller says what time it is.

mod counters;
mod direction;
mod frame;
mod impairments;
mod lane;
mod outage;
mod pipe;
mod profile;
mod shared_line;

pub use counters::{Counters, Tally};
pub use direction::{Direction, PerDirection};
pub use frame::Frame;
pub use impairments::{Impairments, MAX_IN_FLIGHT, TCP_IP_HEADERS};
pub use lane::{Lane, Outcome};
pub use outage::{Outage, Outages};
pub use pipe::{Packet, Pipe};
pub use profile::Profile;
pub use shared_line::SharedLine;

#[cfg(test)]
mod tests;
