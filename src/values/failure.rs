//! The error that reaches the user, and the exit status that it stands for.

use std::fmt::Display;

use crate::values::fields::{Fields, documented};
use crate::values::units::BadValue;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// The job could not be done.
    Failed,
    /// Wrong usage or input.
    Input,
    /// WAL or a message broke an invariant.
    Invariant,
    /// The job was done, and its result misses a target that the user set.
    TargetMissed,
    Interrupted,
}

impl Fields for FailureKind {}

documented! {
    #[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
    #[error("{message}")]
    pub struct Failure {
        /// `failed`, `input` or `invariant`, and the cause in words.
        pub kind: FailureKind,
        /// See above.
        pub message: String,
    }
}

impl Failure {
    pub fn failed(message: impl Display) -> Self {
        Self {
            kind: FailureKind::Failed,
            message: message.to_string(),
        }
    }

    pub fn input(message: impl Display) -> Self {
        Self {
            kind: FailureKind::Input,
            message: message.to_string(),
        }
    }

    pub fn invariant(message: impl Display) -> Self {
        Self {
            kind: FailureKind::Invariant,
            message: message.to_string(),
        }
    }

    pub fn target_missed(message: impl Display) -> Self {
        Self {
            kind: FailureKind::TargetMissed,
            message: message.to_string(),
        }
    }

    pub fn interrupted() -> Self {
        Self {
            kind: FailureKind::Interrupted,
            message: "interrupted".to_owned(),
        }
    }

    /// Says where it happened, keeping the kind.
    pub fn within(self, place: impl Display) -> Self {
        Self {
            kind: self.kind,
            message: format!("{place}: {}", self.message),
        }
    }

    pub fn exit_status(&self) -> u8 {
        match self.kind {
            FailureKind::Failed => 1,
            FailureKind::Input => 2,
            FailureKind::Invariant => 3,
            FailureKind::TargetMissed => 4,
            FailureKind::Interrupted => 130,
        }
    }
}

impl From<BadValue> for Failure {
    fn from(value: BadValue) -> Self {
        Self::input(value)
    }
}

/// Turns a foreign error into a [`Failure`] that says what could not be done.
pub trait Context<T> {
    fn or_fail(self, what: impl Display) -> Result<T>;
    /// For errors that the user's input caused.
    fn or_refuse(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_fail(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Failure::failed(error).within(what))
    }

    fn or_refuse(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Failure::input(error).within(what))
    }
}
