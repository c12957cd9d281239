//! PostgreSQL's frontend/backend protocol, as far as physical replication uses it.

pub mod backend;
mod buffer;
mod command;
mod reader;
pub mod startup;
pub mod stream;

pub use buffer::{Frame, Inbox, Outbox};
pub use command::{Command, slot_name};
pub use reader::Reader;

use crate::units::Size;

pub const LARGEST_SENDER_MESSAGE: Size = Size::mib(64);
pub const LARGEST_CLIENT_MESSAGE: Size = Size::kib(64);

/// Bytes from a peer that the protocol does not allow.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("protocol violation: {0}")]
pub struct Violation(pub String);

impl Violation {
    pub fn unexpected(tag: u8, place: &str) -> Self {
        Self(format!("a message of type '{}' {place}", tag.escape_ascii()))
    }
}

#[cfg(test)]
mod tests;
