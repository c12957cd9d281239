//! What lies between two hosts: what a link and TCP do to a packet, and the kernel devices that do it.

#[cfg(feature = "cli")]
pub mod link;
mod per_node;
pub mod shaper;
mod socket_options;
#[cfg(feature = "cli")]
pub mod tcp;
pub mod tcp_settings;
pub mod topology;
mod warning;

pub use warning::LinkWarning;

pub use per_node::PerNode;
