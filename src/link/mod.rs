//! The links between a sender and a receiver, and the TCP settings at their ends.

mod tcp_settings;

pub use tcp_settings::{BufferMax, Congestion, GrantedBuffers, SocketBuffer, TcpSettings};

use crate::units::keywords;

keywords! {
    pub enum LinkKind {
        Auto = "auto",
        Netem = "netem",
        Tun = "tun",
        Model = "model",
        Loopback = "loopback",
        Unix = "unix",
    }
}

/// An end of the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Sender,
    Receiver,
}
