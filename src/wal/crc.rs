//! CRC-32C as a record uses it: over the body first, and then over the header.

use crc_fast::{CrcAlgorithm, Digest};

#[inline]
pub fn of(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC of whatever gave `crc`, followed by `bytes`.
pub fn append(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!crc));
    digest.update(bytes);
    digest.finalize() as u32
}

/// [`append`] for the 20 bytes of a record header, without the cost of setting up a digest.
///
/// A CRC's state only ever meets the next four bytes, so it can be folded into them.
#[inline]
pub fn append_header(crc: u32, header: [u8; 20]) -> u32 {
    #[repr(align(8))]
    struct Aligned([u8; 20]);

    let mut header = Aligned(header);
    let first = u64::from_le_bytes(super::field(&header.0, 0)) ^ u64::from(crc);
    header.0[..8].copy_from_slice(&first.to_le_bytes());
    of(&header.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_gives_the_standard_crc() {
        assert_eq!(of(b"123456789"), 0xE306_9283);
        assert_eq!(append(append(0, b"1234"), b"56789"), 0xE306_9283);
        assert_eq!(append_header(of(b"body"), *b"twenty bytes of head"), of(b"bodytwenty bytes of head"));
    }
}
