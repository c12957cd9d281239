//! What compression does to a message on the model, which has no bytes to compress.

use std::time::Duration;

use crate::values::units::{Rate, Size};

/// Compression, as it works on payloads of one size. Small ones shrink less, and take longer for each byte.
#[derive(Debug, Clone, Copy)]
pub struct Compressed {
    pub payload: Size,
    /// What is left of a message.
    pub share: f64,
    /// None takes no time.
    pub rate: Option<Rate>,
}

/// From the smallest payload. It is empty where nothing is compressed.
#[derive(Debug, Clone, Default)]
pub struct CompressionTable(pub Vec<Compressed>);

impl CompressionTable {
    fn row_for(&self, payload: Size) -> Option<&Compressed> {
        let fitting = self.0.iter().rev().find(|row| row.payload <= payload);
        fitting.or(self.0.first())
    }

    pub(super) fn size_of(&self, message: Size) -> Size {
        let shrunk = |row: &Compressed| Size((message.bytes() as f64 * row.share).ceil() as u64);
        self.row_for(message).map_or(message, shrunk)
    }

    pub(super) fn time_for(&self, payload: Size) -> Duration {
        let rate = self.row_for(payload).and_then(|row| row.rate);
        rate.map_or(Duration::ZERO, |rate| rate.time_for(payload))
    }
}
