//! Containers that claim much and hold little.
//!
//! The claims are followed by little data or by none, so each test would fail with another message if the
//! limit were applied only after the data had been read.

use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tar::EntryType;

use super::*;
use crate::wal::storage::unpack::{Exempt, Unpacked};

const SEGMENT: &str = "000000010000000000000010";

fn header(kind: EntryType, name: &str, size: usize) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_path(name).unwrap();
    header.set_size(size as u64);
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// `start` and then `mib` of `filler`, as zstd.
fn bomb(start: &[u8], filler: u8, mib: usize) -> Vec<u8> {
    let rest = compress(".zst", &vec![filler; MIB]).repeat(mib);
    [compress(".zst", start), rest].concat()
}

#[track_caller]
fn assert_refused(name: &str, content: &[u8], words: &str) {
    let files = tempdir().unwrap();
    fs::write(files.path().join(name), content).unwrap();
    assert_fails(check(&files.path().join(name)), FailureKind::Input, words);
}

#[test]
fn the_headers_of_a_member_are_limited() {
    for kind in [
        EntryType::GNULongName,
        EntryType::GNULongLink,
        EntryType::XHeader,
    ] {
        let start = header(kind, "long", 1500 * MIB);
        assert_refused(
            "wal.tar.zst",
            &bomb(&start, b'a', 2),
            "headers of one member",
        );
        let plain = [start, vec![b'a'; 2 * MIB]].concat();
        assert_refused("wal.tar", &plain, "headers of one member");
    }
}

#[test]
fn what_is_not_wal_is_held_to_a_ratio() {
    let member = |name, mib| header(EntryType::Regular, name, mib * MIB);
    for (content, words) in [
        (bomb(&member("base/1", 1000), 0, 80), "200 times its size"),
        (bomb(&member(SEGMENT, 1000), 0, 80), "200 times its size"),
        (bomb(&member(SEGMENT, 1000), b'a', 40), "100 times its size"),
        (
            bomb(&member(SEGMENT, 5000), 0, 0),
            "more than any segment has",
        ),
        (bomb(&member("empty", 0), 0, 80), "200 times its size"),
    ] {
        assert_refused("wal.tar.zst", &content, words);
    }
}

#[test]
fn padding_buys_a_bomb_no_time() {
    let skippable_frame = [&[0x50, 0x2A, 0x4D, 0x18, 0, 0, 0x40, 0][..], &[0; 4 * MIB]].concat();
    let bomb = bomb(&header(EntryType::Regular, "base/1", 1000 * MIB), 0, 80);
    for parts in [[&bomb[..], &skippable_frame], [&skippable_frame, &bomb]] {
        assert_refused("wal.tar.zst", &parts.concat(), "200 times its size");
    }
}

#[test]
fn a_backup_may_hold_any_amount_that_shrinks_as_data_does() {
    let mut table = vec![0; MIB];
    table[..MIB / 100].copy_from_slice(&crate::wal::StableRng::new(1).bytes(MIB / 100));
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    // `zstd --long` asks for this window.
    encoder.window_log(27).unwrap();
    encoder
        .write_all(&header(EntryType::Regular, SEGMENT, MIB))
        .unwrap();
    encoder.write_all(&segment(&mut wal(), 0)).unwrap();
    encoder.write_all(&[0; 1024]).unwrap();
    let content = [
        compress(".zst", &header(EntryType::Regular, "base/1", 100 * MIB)),
        compress(".zst", &table).repeat(100),
        encoder.finish().unwrap(),
    ];
    let files = tempdir().unwrap();
    fs::write(files.path().join("base.tar.zst"), content.concat()).unwrap();
    assert_ends_at(&files.path().join("base.tar.zst"), end_before(MIB));
}

#[test]
fn the_names_that_are_kept_are_limited() {
    let members = header(EntryType::Regular, SEGMENT, 0).repeat(1000);
    let content = compress(".zst", &members).repeat(50);
    assert_refused("wal.tar.zst", &content, "small files with the names of WAL");
}

#[test]
fn a_segment_that_claims_the_largest_size_is_held_to_the_ratio_too() {
    let identity = identity().with_segment_size(SegmentSize::new(Size::mib(1024)).unwrap());
    let (mut wal, mut start) = (Synthetic::new(identity, Mix::Fixed(100), 7), [0; 40]);
    wal.fill(wal.first_position(), &mut start);
    let name = "000000010000000000000001.zst";
    assert_refused(name, &bomb(&start, b'a', 40), "100 times its size");
}

#[test]
fn valid_wal_may_shrink_without_limit_and_its_zeros_take_no_room() {
    let mut wal = Synthetic::new(identity(), Mix::Boundary, 7);
    let mut unpacked = Unpacked::new(Default::default()).unwrap();
    for index in 0..40 {
        unpacked
            .append(&segment(&mut wal, index)[..], Exempt::ValidWal)
            .unwrap();
    }
    let mut blank = Unpacked::new(Default::default()).unwrap();
    let large = identity().with_segment_size(SegmentSize::new(Size::mib(128)).unwrap());
    let (mut wal, mut start) = (Synthetic::new(large, Mix::Fixed(100), 7), [0; 1000]);
    wal.fill(wal.first_position(), &mut start);
    let unfinished = start.chain(std::io::repeat(0)).take(128 << 20);
    blank.append(unfinished, Exempt::ValidWal).unwrap();
    let file = blank.file.metadata().unwrap();
    assert_eq!(
        (file.len(), file.permissions().mode() & 0o777),
        (128 << 20, 0o600)
    );
    assert!(file.blocks() < 1000);
}

#[test]
fn sparse_members_are_refused() {
    let mut builder = tar::Builder::new(Vec::new());
    builder
        .append_pax_extensions([("GNU.sparse.major", &b"1"[..])])
        .unwrap();
    let name = format!("GNUSparseFile.1/{SEGMENT}");
    builder
        .get_mut()
        .extend(header(EntryType::Regular, &name, 0));
    assert_refused("wal.tar", &builder.into_inner().unwrap(), "a sparse file");
}

#[test]
fn windows_are_limited() {
    let lzma = [&[0x5D, 0, 0, 0, 0x40][..], &[0xFF; 8], &[0; 100]].concat();
    let zstd = [&[0x28, 0xB5, 0x2F, 0xFD, 0, 20 << 3][..], &[0; 100]].concat();
    for content in [lzma, zstd] {
        assert_refused(SEGMENT, &content, "its window is over 128MiB");
    }
    assert_refused("wal.br", &[0x11, 0x1E, 0xFF, 0xFF], "brotli's large window");
}
