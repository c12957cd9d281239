//! What a link does to a packet. No I/O and no clock: the caller says what time it is.

mod counters;
mod impairments;
mod outage;
mod profile;

pub use counters::{Counters, Tally};
pub use impairments::{Direction, Impairments, TCP_IP_HEADERS};
pub use outage::{Outage, Outages};
pub use profile::Profile;
