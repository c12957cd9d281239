//! The three ways to run a node: on kernel sockets, in virtual time, or as a real server.

#[cfg(feature = "cli")]
pub mod model;
#[cfg(feature = "cli")]
pub mod postgres;
pub mod transport;
