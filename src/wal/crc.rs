//! CRC-32C as a record uses it: over the body first, and then over the header.
//!
//! Most records are under a hundred bytes long. On so few, a call into the library costs more than the sum itself.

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

const HEADER: usize = 20;
const POLYNOMIAL: u32 = 0x82F6_3B78;

/// What each value of each byte of a header adds to the CRC.
static EFFECTS: [[u32; 256]; HEADER] = {
    let mut effects = [[0; 256]; HEADER];
    let mut value = 0;
    while value < 256 {
        let (mut crc, mut bits) = (value as u32, 0);
        while bits < 8 * HEADER {
            crc = (crc >> 1) ^ ((crc & 1) * POLYNOMIAL);
            effects[HEADER - 1 - bits / 8][value] = crc;
            bits += 1;
        }
        value += 1;
    }
    effects
};

/// The CRC of a whole record.
#[inline(always)]
pub fn of_record(body: &[u8], header: [u8; HEADER]) -> u32 {
    const SHORT: usize = 256;
    let short = (body.len() <= SHORT).then(|| with_instructions(0, body, header));
    (short.flatten()).unwrap_or_else(|| append_header(of(body), header))
}

/// [`append`] for a record header.
#[inline]
pub fn append_header(crc: u32, header: [u8; HEADER]) -> u32 {
    with_instructions(crc, &[], header).unwrap_or_else(|| with_tables(crc, header))
}

/// Appends `body` and `header`, if this CPU has instructions for it.
#[inline]
#[allow(unsafe_code, unused_variables)]
fn with_instructions(crc: u32, body: &[u8], header: [u8; HEADER]) -> Option<u32> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") {
        // SAFETY: the function only needs the CPU to have SSE 4.2.
        return Some(unsafe { with_sse42(crc, body, header) });
    }
    None
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
#[inline]
fn with_sse42(crc: u32, body: &[u8], header: [u8; HEADER]) -> u32 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u32, _mm_crc32_u64};
    let feed = |state: u32, bytes: &[u8]| {
        let (words, rest) = bytes.as_chunks();
        let add_word = |state, word: &_| _mm_crc32_u64(state, u64::from_le_bytes(*word));
        let mut state = words.iter().fold(state.into(), add_word) as u32;
        let (halves, rest) = rest.as_chunks();
        if let [half] = halves {
            state = _mm_crc32_u32(state, u32::from_le_bytes(*half));
        }
        (rest.iter()).fold(state, |state, &byte| _mm_crc32_u8(state, byte))
    };
    !feed(feed(!crc, body), &header)
}

#[inline(always)]
fn with_tables(crc: u32, header: [u8; HEADER]) -> u32 {
    !(effect_of(&(!crc).to_le_bytes(), 0) ^ effect_of(&header, 0))
}

/// What a record's CRC changes by when `bytes` take the place of zeros in its header.
#[inline(always)]
pub fn effect_of(bytes: &[u8], place: usize) -> u32 {
    let effects = bytes.iter().zip(&EFFECTS[place..]);
    effects.fold(0, |sum, (&byte, effect)| sum ^ effect[usize::from(byte)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_gives_the_standard_crc() {
        assert_eq!(of(b"123456789"), 0xE306_9283);
        assert_eq!(append(append(0, b"1234"), b"56789"), 0xE306_9283);
        let bytes: Vec<u8> = (0..400u32).map(|it| (it * it / 7) as u8).collect();
        for length in HEADER..bytes.len() {
            let (body, &header) = bytes[..length].split_last_chunk().unwrap();
            let sums = [
                of_record(body, header),
                append_header(of(body), header),
                with_tables(of(body), header),
            ];
            assert_eq!(sums, [of(&bytes[..length]); 3], "{length}");
        }
    }
}
