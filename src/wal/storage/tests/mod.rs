mod archives;
mod blame;
mod branches;
mod demands;
mod endings;
mod following;
mod limits;
mod omissions;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::name::SegmentName;
use super::*;
use crate::testing::seeded;
use crate::values::failure::{Failure, FailureKind};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, SegmentSize, Span, Timeline};
use crate::wal::{Identity, Mix, PgVersion, SYNTHETIC_START, Synthetic};

const MIB: usize = 1 << 20;
const FIRST: Timeline = Timeline::FIRST;

fn identity() -> Identity {
    Identity {
        segment_size: SegmentSize::new(Size::mib(1)).unwrap(),
        ..Identity::synthetic(PgVersion::V18, 7)
    }
}

fn wal() -> Synthetic {
    Synthetic::new(identity(), Mix::Oltp, 7)
}

fn at(offset: usize) -> Lsn {
    SYNTHETIC_START + Size(offset as u64)
}

fn segment(wal: &mut Synthetic, index: usize) -> Vec<u8> {
    let mut bytes = vec![0; MIB];
    wal.fill(at(index * MIB), &mut bytes);
    bytes
}

fn path(directory: &Path, timeline: u32, index: usize, suffix: &str) -> PathBuf {
    directory.join(format!(
        "{}{suffix}",
        SegmentName::new(Timeline(timeline), at(index * MIB), identity().segment_size)
    ))
}

fn archive(wal: &mut Synthetic, segments: usize) -> TempDir {
    let directory = tempfile::Builder::new()
        .prefix("old wal ")
        .tempdir()
        .unwrap();
    (0..segments).for_each(|index| {
        fs::write(path(directory.path(), 1, index, ""), segment(wal, index)).unwrap()
    });
    directory
}

fn edit(path: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The end of the last record that is whole before `offset`.
fn end_before(offset: usize) -> Lsn {
    wal().record_at(at(offset)).start
}

/// The WAL of a timeline that branches off after the record `last` of [`wal`].
fn promoted_after(last: Span, timeline: u32) -> Synthetic {
    let identity = Identity {
        timeline: Timeline(timeline),
        ..identity()
    };
    Synthetic::continuing(identity, Mix::Bulk, 1, last)
}

/// The first segment of such a timeline, which begins with a copy of its parent's.
fn switch_segment(promoted: &mut Synthetic, index: usize) -> Vec<u8> {
    let (mut bytes, switch) = (segment(&mut wal(), index), promoted.first_position());
    promoted.fill(switch, &mut bytes[(switch - at(index * MIB)).as_usize()..]);
    bytes
}

fn check(path: &Path) -> Result<Checked, Failure> {
    super::check(path, Demands::default())
}

fn open(path: &Path) -> Result<WalDirectory, Failure> {
    WalDirectory::open(path, Branch::Only)
}

fn as_pg_wal(directory: &Path) {
    fs::create_dir(directory.join("archive_status")).unwrap();
}

#[track_caller]
fn assert_ends_at(path: &Path, end: Lsn) {
    assert_eq!(check(path).map(|checked| checked.main.span.end), Ok(end));
    assert_eq!(
        open(path).map(|opened| (opened.span().end, opened.warnings())),
        Ok((end, vec![]))
    );
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Failure>, kind: FailureKind, words: &str) {
    let failure = result.unwrap_err();
    assert!(
        failure.kind == kind && failure.message.contains(words),
        "{failure:?}"
    );
}

fn compress(suffix: &str, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    match suffix {
        ".gz" => flate2::write::GzEncoder::new(&mut out, flate2::Compression::fast())
            .write_all(bytes)
            .unwrap(),
        ".lz4" => lz4_flex::frame::FrameEncoder::new(&mut out)
            .auto_finish()
            .write_all(bytes)
            .unwrap(),
        _ => out = zstd::encode_all(bytes, 1).unwrap(),
    }
    out
}

#[test]
fn a_directory_gives_back_its_bytes_and_records() {
    let mut wal = Synthetic::new(identity(), Mix::Boundary, 7);
    for segments in [10, 24] {
        let files = archive(&mut wal, segments);
        let mut directory = open(files.path()).unwrap();
        let end = wal.record_at(at(segments * MIB)).start;
        assert_eq!(
            (directory.identity(), directory.last_record()),
            (identity(), Some(wal.record_at(Lsn(end.0 - 1))))
        );
        for start in (SYNTHETIC_START.0..end.0 - 70_000).step_by(65_537).map(Lsn) {
            let (mut stored, mut made) = (vec![0; 70_000], vec![1; 70_000]);
            directory.read(FIRST, start, &mut stored).unwrap();
            wal.fill(start, &mut made);
            assert!(stored == made);
            assert_eq!(directory.record_at(FIRST, start), Ok(wal.record_at(start)));
        }
        assert_fails(
            directory.read(FIRST, end, &mut [0]),
            FailureKind::Input,
            "is not in this WAL",
        );
    }
}

#[test]
fn a_check_counts_each_record_once_and_misses_nothing_at_a_cut() {
    for (mix, segments) in [(Mix::Boundary, 30), (Mix::Oltp, 3)] {
        let mut wal = Synthetic::new(identity(), mix, 7);
        let files = archive(&mut wal, segments);
        let spans = std::iter::successors(Some(wal.record_at(at(0))), |span| {
            Some(wal.record_at(span.end))
        });
        let records = spans
            .take_while(|span| span.end <= at(segments * MIB))
            .count();
        assert_eq!(
            check(files.path()).map(|checked| checked.main.coverage.records),
            Ok(records as u64)
        );
    }
    let files = archive(&mut Synthetic::new(identity(), Mix::Fixed(700_000), 7), 3);
    edit(path(files.path(), 1, 2, ""), |bytes| bytes[9000] ^= 1);
    edit(path(files.path(), 1, 1, ""), |bytes| bytes[9000] ^= 1);
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "at 0/10AB680: record CRC",
    );
}

#[test]
fn wal_is_read_as_people_keep_it() {
    let (mut wal, data) = (wal(), tempdir().unwrap());
    let inner = data.path().join("pg_wal");
    fs::create_dir_all(inner.join("archive_status")).unwrap();
    fs::write(path(&inner, 1, 0, ".00000028.backup"), "label").unwrap();
    for (index, suffix) in [".gz", ".lz4", ".zst"].into_iter().enumerate() {
        fs::write(
            path(&inner, 1, index + 9, suffix),
            compress(suffix, &segment(&mut wal, index + 9)),
        )
        .unwrap();
    }
    fs::write(
        inner.join("00000001000000000000001c"),
        segment(&mut wal, 12),
    )
    .unwrap();
    fs::write(
        path(&inner, 1, 13, ".partial"),
        &segment(&mut wal, 13)[..5000],
    )
    .unwrap();
    assert_ends_at(data.path(), end_before(13 * MIB + 5000));
    assert_ends_at(&path(&inner, 1, 10, ".lz4"), end_before(11 * MIB));
    fs::write(data.path().join("my copy"), segment(&mut wal, 3)).unwrap();
    assert_ends_at(&data.path().join("my copy"), end_before(4 * MIB));
    let mut inside = open(&inner).unwrap();
    assert_eq!(
        inside.record_at(FIRST, at(9 * MIB)).unwrap().end,
        wal.record_at(at(9 * MIB)).end
    );
}

#[test]
fn unwritten_space_is_the_end_of_wal() {
    let old = segment(&mut Synthetic::new(identity(), Mix::Bulk, 9), 0);
    let record_end = (end_before(MIB + 100_000) - at(MIB)).as_usize();
    for (cut, rest) in [record_end, 65_536]
        .into_iter()
        .flat_map(|cut| [(cut, vec![0; MIB]), (cut, old.clone())])
    {
        let files = archive(&mut wal(), 2);
        as_pg_wal(files.path());
        edit(path(files.path(), 1, 1, ""), |bytes| {
            bytes[cut..].copy_from_slice(&rest[cut..])
        });
        fs::write(path(files.path(), 1, 2, ""), &rest).unwrap();
        fs::write(path(files.path(), 1, 5, ""), &rest).unwrap();
        assert_ends_at(files.path(), end_before(MIB + cut));
    }
}

#[test]
fn damage_is_not_taken_for_the_end() {
    type Change = fn(&mut Vec<u8>);
    let damage: [(usize, Change, &str); 6] = [
        (2, |bytes| bytes[8192] ^= 1, "at 0/1202000: page magic"),
        (
            0,
            |bytes| bytes[8192..].fill(0),
            "at 0/1002000: page header",
        ),
        (1, |bytes| bytes.fill(0), "at 0/1100000: page header"),
        (
            2,
            |bytes| bytes[..8192].fill(0),
            "at 0/1200000: page header",
        ),
        (
            2,
            |bytes| bytes[8192..16384].fill(0),
            "at 0/1202000: page header",
        ),
        (2, |bytes| bytes[1] = 0, "at 0/1200000: page magic"),
    ];
    for (index, change, words) in damage {
        let files = archive(&mut wal(), 3);
        as_pg_wal(files.path());
        edit(path(files.path(), 1, index, ""), change);
        assert_fails(check(files.path()), FailureKind::Invariant, words);
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_changed_byte_fails_the_check_and_panics_no_reader(
        index in 0..2usize, page in prop_oneof![0..2usize, 0..120usize],
        byte in prop_oneof![0..48usize, 0..8192usize], change in 1..=255u8,
    ) {
        // Two of the flags are legal on any page.
        prop_assume!(byte != 2 || change & !12 != 0);
        let (files, offset) = (
            archive(&mut Synthetic::new(identity(), Mix::Fixed(333), 7), 2),
            page * 8192 + byte,
        );
        edit(path(files.path(), 1, index, ""), |bytes| {
            bytes[offset] ^= change
        });
        prop_assert!(check(files.path()).is_err());
        if let Ok(mut directory) = open(files.path()) {
            let after = at(index * MIB + offset + 400);
            prop_assert!(
                directory
                    .record_at(FIRST, after)
                    .map_or(true, |span| span.start <= after && after < span.end)
            );
        }
    }
}

#[test]
fn a_bad_last_record_fails_the_check_but_in_a_pg_wal_is_only_left_out_of_serving() {
    let files = archive(&mut wal(), 1);
    let last = wal().record_at(Lsn(end_before(50_000).0 - 1));
    edit(path(files.path(), 1, 0, ""), |bytes| {
        bytes[(last.end - at(0)).as_usize()..].fill(0);
        bytes[(last.end - at(0)).as_usize() - 8] ^= 1;
    });
    assert_fails(open(files.path()), FailureKind::Invariant, "record CRC");
    as_pg_wal(files.path());
    assert_fails(check(files.path()), FailureKind::Invariant, "record CRC");
    let directory = open(files.path()).unwrap();
    assert_eq!(
        (directory.span().end, directory.warnings().len()),
        (last.start, 1)
    );
}

#[test]
fn bad_directories_are_refused_with_the_cause() {
    let refused = |change: &dyn Fn(&Path), words| {
        let files = archive(&mut wal(), 3);
        change(files.path());
        assert_fails(check(files.path()), FailureKind::Invariant, words);
    };
    refused(
        &|dir| fs::remove_file(path(dir, 1, 1, "")).unwrap(),
        "000000010000000000000011 is missing",
    );
    for length in [0, 20, 9000] {
        refused(
            &|dir| edit(path(dir, 1, 2, ""), |bytes| bytes.truncate(length)),
            "12 is truncated",
        );
    }
    for suffix in [".gz", ".lz4", ".zst"] {
        let cut = |bytes: &mut Vec<u8>| *bytes = compress(suffix, bytes)[..60_000].to_vec();
        refused(&|dir| edit(path(dir, 1, 1, ""), cut), "11 is truncated");
    }
    refused(
        &|dir| fs::rename(path(dir, 1, 2, ""), path(dir, 2, 2, "")).unwrap(),
        "00000002.history is missing",
    );
    let files = archive(&mut wal(), 3);
    edit(path(files.path(), 1, 1, ""), |bytes| bytes.fill(0));
    assert_fails(
        open(files.path()),
        FailureKind::Invariant,
        "11 should hold the segment at 0/1100000",
    );
    assert_fails(
        check(tempdir().unwrap().path()),
        FailureKind::Input,
        "holds no WAL",
    );
}

#[test]
fn a_live_directory_is_followed_through_a_promotion() {
    let (mut wal, files) = (wal(), tempdir().unwrap());
    let mut writer = SegmentWriter::open(
        files.path(),
        identity().system_id,
        identity().segment_size,
        Readers::Owner,
    )
    .unwrap();
    let (first, second) = (segment(&mut wal, 0), segment(&mut wal, 1));
    writer.write(FIRST, at(0), &first[..20_480]).unwrap();
    let mut directory = open(files.path()).unwrap();
    assert_eq!(directory.refresh(), Ok(end_before(20_480)));
    writer.write(FIRST, at(20_480), &first[20_480..]).unwrap();
    writer.write(FIRST, at(MIB), &second[..65_536]).unwrap();
    assert_eq!(directory.refresh(), Ok(end_before(MIB + 65_536)));

    let last = directory.last_record().unwrap();
    let mut promoted = Synthetic::continuing(
        Identity {
            timeline: Timeline(2),
            ..identity()
        },
        Mix::Bulk,
        1,
        last,
    );
    let (history, switch) = (
        format!("1\t{}\tpromoted\n", last.end),
        (last.end - at(MIB)).as_usize(),
    );
    writer
        .write_history(Timeline(2), history.as_bytes())
        .unwrap();
    writer
        .write(Timeline(2), last.end, &segment(&mut promoted, 1)[switch..])
        .unwrap();
    writer.sync().unwrap();
    assert_eq!(
        writer.resume_point(),
        Some(super::ResumePoint {
            timeline: Timeline(2),
            start: at(2 * MIB)
        })
    );

    assert_eq!(
        directory.refresh(),
        Ok(promoted.record_at(at(2 * MIB)).start)
    );
    assert_eq!(directory.timeline_end(FIRST), Some((last.end, Timeline(2))));
    assert_eq!(
        [last.start, last.end].map(|at| directory.timeline_at(at)),
        [FIRST, Timeline(2)]
    );
    assert_eq!(
        directory.history_file(Timeline(2)),
        Ok(history.into_bytes())
    );
    assert_fails(
        directory.read(FIRST, last.end, &mut [0]),
        FailureKind::Input,
        "of timeline 1",
    );
    assert_ends_at(files.path(), directory.span().end);
}

#[test]
fn a_segment_recycled_under_a_reader_is_not_served() {
    let files = archive(&mut wal(), 2);
    let mut directory = open(files.path()).unwrap();
    directory.read(FIRST, at(0), &mut [0; 100]).unwrap();
    fs::write(path(files.path(), 1, 0, ""), segment(&mut wal(), 4)).unwrap();
    assert_fails(
        directory.read(FIRST, at(100), &mut [0; 9000]),
        FailureKind::Failed,
        "removed or recycled",
    );
}

#[test]
fn a_restarted_writer_keeps_what_was_synced() {
    let (files, bytes) = (tempdir().unwrap(), segment(&mut wal(), 0));
    let directory = files.path().join("new/deeper");
    let open = || {
        SegmentWriter::open(
            &directory,
            identity().system_id,
            identity().segment_size,
            Readers::Owner,
        )
    };
    let mut writer = open().unwrap();
    assert_eq!(writer.resume_point(), None);
    writer.write(FIRST, at(0), &bytes[..9000]).unwrap();
    writer.sync().unwrap();
    assert_fails(open(), FailureKind::Input, "another walsim is writing");
    drop(writer);

    let mut writer = open().unwrap();
    assert_eq!(
        writer.resume_point(),
        Some(super::ResumePoint {
            timeline: FIRST,
            start: at(0)
        })
    );
    writer.write(FIRST, at(0), &bytes[..100]).unwrap();
    assert_eq!(
        fs::read(path(&directory, 1, 0, ".partial")).unwrap()[..9000],
        bytes[..9000]
    );
    drop(writer);

    let mut writer = open().unwrap();
    writer.write(FIRST, at(9000), &bytes[9000..]).unwrap();
    assert!(
        !path(&directory, 1, 0, "").exists(),
        "a segment is renamed only once it is on disk"
    );
    writer.sync().unwrap();
    assert!(fs::read(path(&directory, 1, 0, "")).unwrap() == bytes);
    drop(writer);
    assert_eq!(
        open().unwrap().resume_point(),
        Some(super::ResumePoint {
            timeline: FIRST,
            start: at(MIB)
        })
    );
}

#[test]
fn a_writer_leaves_no_hole_and_replaces_no_wal() {
    let (files, bytes) = (archive(&mut wal(), 1), segment(&mut wal(), 0));
    let open = |system_id| {
        SegmentWriter::open(
            files.path(),
            system_id,
            identity().segment_size,
            Readers::Owner,
        )
    };
    assert_fails(open(5), FailureKind::Input, "another cluster");
    let writer = || open(identity().system_id).unwrap();
    assert_fails(
        writer().write(FIRST, at(MIB + 8), &bytes[..8]),
        FailureKind::Input,
        "start of a segment",
    );
    assert_eq!(writer().write(FIRST, at(0), &bytes), Ok(()));
    assert_fails(
        writer().write(FIRST, at(8), &bytes[..8]),
        FailureKind::Input,
        "already holds other WAL",
    );

    let mut writer = writer();
    writer.write(FIRST, at(MIB), &bytes[..8]).unwrap();
    assert_fails(
        writer.write(FIRST, at(MIB + 16), &bytes[..8]),
        FailureKind::Failed,
        "does not follow",
    );
    assert_fails(writer.sync(), FailureKind::Failed, "does not follow");
}
