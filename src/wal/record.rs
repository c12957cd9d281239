//! The header that every record begins with.

use super::{crc, field};
use crate::wal::lsn::Lsn;

pub const HEADER: usize = 24;
/// Records start at multiples of this.
pub const ALIGNMENT: usize = 8;
/// No version can allocate, and so read, a longer record.
pub const MAX_LENGTH: u32 = (1 << 30) - 1;

const XLOG_MANAGER: u8 = 0;
const NO_OP: u8 = 0x20;
const SWITCH: u8 = 0x40;
const OVERWRITE_CONTRECORD: u8 = 0xD0;
const TRANSACTION_MANAGER: u8 = 1;
const COMMIT: u8 = 0x00;
const ABORT: u8 = 0x20;
const COMMIT_PREPARED: u8 = 0x30;
const ABORT_PREPARED: u8 = 0x40;

/// A record's length with its padding.
#[inline]
pub fn padded(length: u32) -> u64 {
    u64::from(length).next_multiple_of(ALIGNMENT as u64)
}

#[derive(Debug, Clone, Copy)]
pub struct RecordHeader(pub [u8; HEADER]);

impl RecordHeader {
    /// A record that replay accepts and that changes no data: a switch if it has no body, else a no-op.
    /// Its CRC and its back pointer are zero.
    #[inline]
    pub fn without_effect(length: u32) -> Self {
        match length as usize {
            HEADER => Self::of_xlog(SWITCH, length),
            _ => Self::of_xlog(NO_OP, length),
        }
    }

    /// The record that follows one that a crash cut short.
    pub fn overwriting(length: u32, previous: Lsn, body_crc: u32) -> Self {
        let header = Self::of_xlog(OVERWRITE_CONTRECORD, length);
        header.linked(previous, header.computed_crc(body_crc))
    }

    #[inline]
    fn of_xlog(kind: u8, length: u32) -> Self {
        let mut header = Self([0; HEADER]);
        header.0[0..4].copy_from_slice(&length.to_ne_bytes());
        header.0[16] = kind;
        header.0[17] = XLOG_MANAGER;
        header
    }

    /// Fills in the back pointer and the CRC. `unlinked_crc` is the record's while that pointer is zero.
    #[inline(always)]
    pub fn linked(mut self, previous: Lsn, unlinked_crc: u32) -> Self {
        let previous = previous.0.to_ne_bytes();
        let crc = unlinked_crc ^ crc::effect_of(&previous, 8);
        self.0[8..16].copy_from_slice(&previous);
        self.0[20..24].copy_from_slice(&crc.to_ne_bytes());
        self
    }

    /// Counts this header, but no padding.
    #[inline]
    pub fn length(&self) -> u32 {
        u32::from_ne_bytes(field(&self.0, 0))
    }

    #[inline]
    pub fn previous(&self) -> Lsn {
        Lsn(u64::from_ne_bytes(field(&self.0, 8)))
    }

    #[inline]
    pub fn resource_manager(&self) -> u8 {
        self.0[17]
    }

    /// Whether this is a commit or an abort, whose main data starts with its time.
    #[inline]
    pub fn ends_transaction(&self) -> bool {
        self.resource_manager() == TRANSACTION_MANAGER
            && matches!(
                self.0[16] & 0x70,
                COMMIT | ABORT | COMMIT_PREPARED | ABORT_PREPARED
            )
    }

    /// Whether the rest of the segment after this record is left empty.
    #[inline]
    pub fn is_switch(&self) -> bool {
        self.0[17] == XLOG_MANAGER && self.0[16] & 0xF0 == SWITCH
    }

    #[inline]
    pub fn stored_crc(&self) -> u32 {
        u32::from_ne_bytes(field(&self.0, 20))
    }

    /// Whether the stored CRC is that of `body` and this header.
    #[inline(always)]
    pub fn fits(&self, body: &[u8]) -> bool {
        crc::of_record(body, field(&self.0, 0)) == self.stored_crc()
    }

    #[inline]
    pub fn computed_crc(&self, body_crc: u32) -> u32 {
        crc::append_header(body_crc, field(&self.0, 0))
    }
}

/// Overwrites the start of a body of `length` bytes to say that all the rest is main data.
pub fn declare_main_data(start: &mut [u8; ALIGNMENT], length: u32) {
    match u8::try_from(length - 2) {
        Ok(short) => start[..2].copy_from_slice(&[255, short]),
        Err(_) => {
            start[0] = 254;
            start[1..5].copy_from_slice(&(length - 5).to_ne_bytes());
        }
    }
}
