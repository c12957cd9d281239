//! Layouts, odd files and what a point-in-time recovery leaves behind.

use super::*;

/// Moves every segment in `from` to where pgBackRest would keep it under `root`.
fn as_pgbackrest(from: &Path, root: &Path) -> PathBuf {
    let group = root.join("archive/main/18-1/0000000100000000");
    fs::create_dir_all(&group).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = format!("{}-{}.gz", entry.file_name().display(), "ab".repeat(20));
        fs::write(
            group.join(name),
            compress(".gz", &fs::read(entry.path()).unwrap()),
        )
        .unwrap();
    }
    group
}

#[test]
fn two_archives_under_one_root_are_named_and_not_guessed_between() {
    let (files, root) = (archive(&mut wal(), 1), tempdir().unwrap());
    as_pgbackrest(files.path(), root.path());
    assert_ends_at(root.path(), end_before(MIB));
    fs::rename(
        root.path().join("archive/main"),
        root.path().join("archive/other"),
    )
    .unwrap();
    as_pgbackrest(files.path(), root.path());
    assert_fails(
        check(root.path()),
        FailureKind::Input,
        "holds WAL in 2 places",
    );
}

#[test]
fn an_archived_segment_must_be_whole() {
    type Change = fn(&mut Vec<u8>);
    let cases: [(Change, &str); 3] = [
        (
            |bytes| bytes[65_536..].fill(0),
            "is named as a finished segment, but holds no WAL after 0/11",
        ),
        (
            |bytes| bytes.fill(0),
            "should hold the segment at 0/1100000, but begins with a blank page",
        ),
        (
            |bytes| *bytes = segment(&mut wal(), 0),
            "but begins with the WAL of 0/1000000",
        ),
    ];
    for (change, words) in cases {
        let (files, root) = (archive(&mut wal(), 2), tempdir().unwrap());
        edit(path(files.path(), 1, 1, ""), change);
        as_pgbackrest(files.path(), root.path());
        assert_fails(check(root.path()), FailureKind::Invariant, words);
    }
}

#[test]
fn a_file_that_is_not_its_segment_has_the_cause_named() {
    type Change = fn(&mut Vec<u8>);
    let cases: [(&str, Change, &str); 11] = [
        ("", |bytes| bytes.clear(), "is truncated: it is empty"),
        ("", |bytes| bytes.push(0), "is longer than a segment"),
        (
            "",
            |bytes| *bytes = b"<html>404 Not Found</html>".into(),
            "is not WAL but text, which begins \"<html>",
        ),
        (
            "",
            |bytes| *bytes = [b"Salted__", &bytes[..]].concat(),
            "it is encrypted",
        ),
        (
            ".gpg",
            |bytes| *bytes = (0..5000u32).map(|n| (n * n + 0x85) as u8).collect(),
            "so it is damaged or encrypted",
        ),
        (
            ".lzo",
            |bytes| *bytes = b"\x89LZO\0\r\n".into(),
            "compressed with lzop",
        ),
        (
            ".gz",
            |bytes| *bytes = compress(".gz", &bytes[..9000]),
            "it unpacks to 9000 of 1048576 bytes",
        ),
        (
            ".gz",
            |bytes| *bytes = compress(".gz", bytes)[..12].into(),
            "its compressed data ends early",
        ),
        (
            ".gz",
            |bytes| *bytes = compress(".gz", &compress(".zst", bytes)),
            "compressed twice",
        ),
        (
            ".gz",
            |bytes| {
                *bytes = compress(".gz", bytes);
                let checksum = bytes.len() - 8;
                bytes[checksum] ^= 1;
            },
            "cannot be unpacked",
        ),
        (
            ".gz",
            |bytes| *bytes = compress(".gz", &[&bytes[..], &[0]].concat()),
            "unpacks to more than a segment",
        ),
    ];
    for (suffix, change, words) in cases {
        for index in 0..3 {
            let files = archive(&mut wal(), 3);
            let file = path(files.path(), 1, index, suffix);
            fs::rename(path(files.path(), 1, index, ""), &file).unwrap();
            edit(file, change);
            let is_unread = ["encrypted", "compressed with", "twice"];
            let kind = match is_unread.iter().any(|it| words.contains(it)) {
                true => FailureKind::Input,
                false => FailureKind::Invariant,
            };
            assert_fails(check(files.path()), kind, words);
        }
    }
}

#[test]
fn a_compressed_archive_is_checked_as_a_plain_one_is() {
    // The long records cross a cut by more than a stream keeps of its start.
    for mix in [Mix::Boundary, Mix::Fixed(300_000)] {
        let files = archive(&mut Synthetic::new(identity(), mix, 7), 4);
        let plain = format!("{:?}", check(files.path()).unwrap().main);
        for (index, suffix) in (0..).zip([".lz4", ".zst", ".lz4", ".gz"]) {
            let file = path(files.path(), 1, index, "");
            edit(file, |bytes| *bytes = compress(suffix, bytes));
        }
        assert_eq!(format!("{:?}", check(files.path()).unwrap().main), plain);
    }
}

#[test]
fn the_first_page_of_an_lz4_file_is_read_without_its_whole_block() {
    let (files, whole) = (tempdir().unwrap(), segment(&mut wal(), 0));
    for size in [None, Some(MIB as u64)] {
        let frame = lz4_flex::frame::FrameInfo::new().content_size(size);
        let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
        let blank_rest = [&whole[..4096], &vec![0; MIB - 4096]].concat();
        encoder.write_all(&blank_rest).unwrap();
        let file = StoredFile::at(files.path().join("cut"));
        fs::write(&file.path, &encoder.finish().unwrap()[..4100]).unwrap();
        assert_eq!(file.read_head().unwrap().bytes, whole[..40]);
    }
}

#[test]
fn an_unfinished_segment_before_others_is_called_that() {
    let files = archive(&mut wal(), 3);
    let partial = path(files.path(), 1, 1, ".partial");
    fs::rename(path(files.path(), 1, 1, ""), &partial).unwrap();
    edit(partial.clone(), |bytes| bytes[65_536..].fill(0));
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "so it is not the finished segment",
    );
    edit(partial, |bytes| bytes.truncate(65_536));
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "was never finished",
    );
}

#[test]
fn no_file_with_a_segments_name_is_passed_over_in_silence() {
    let files = archive(&mut wal(), 2);
    std::os::unix::fs::symlink("nowhere", path(files.path(), 1, 2, "")).unwrap();
    assert_fails(check(files.path()), FailureKind::Input, "12: No such file");
    for (index, suffix) in [(1, ".bak"), (2, ".tmp")] {
        let files = archive(&mut wal(), 2);
        let extra = path(files.path(), 1, index, suffix);
        fs::write(&extra, compress(".gz", &segment(&mut wal(), index))).unwrap();
        let first = extra.display().to_string();
        assert_eq!(
            check(files.path()).unwrap().warnings,
            [WalWarning::FilesLeftOut { first, count: 1 }]
        );
    }
    let files = archive(&mut wal(), 2);
    let of_rsync = files.path().join(".000000010000000000000012.Ab12Cd");
    fs::write(&of_rsync, segment(&mut wal(), 2)).unwrap();
    let first = of_rsync.display().to_string();
    assert_eq!(
        check(files.path()).unwrap().warnings,
        [WalWarning::FilesLeftOut { first, count: 1 }]
    );
    let files = archive(&mut wal(), 2);
    for index in 0..2 {
        fs::rename(
            path(files.path(), 1, index, ""),
            path(files.path(), 1, index, ".wal"),
        )
        .unwrap();
    }
    assert_ends_at(files.path(), end_before(2 * MIB));
}

#[test]
fn the_abandoned_future_is_neither_damage_nor_wal() {
    let last = wal().record_at(at(MIB + 70_000));
    let mut promoted = promoted_after(last, 2);
    // The new timeline ends inside its first segment, or with it. The recycled files have their own address,
    // a higher one or a lower one.
    for written in [200 << 10, MIB] {
        for future in [[2, 3, 4], [4, 3, 2], [3, 4, 2]] {
            let files = archive(&mut wal(), 2);
            as_pg_wal(files.path());
            let mut first = switch_segment(&mut promoted, 1);
            first[written..].fill(0);
            fs::write(path(files.path(), 2, 1, ""), first).unwrap();
            for (index, held) in (2..).zip(future) {
                fs::write(path(files.path(), 2, index, ""), segment(&mut wal(), held)).unwrap();
            }
            let history = files.path().join("00000002.history");
            fs::write(&history, format!("1\t{}\tat restore point\n", last.end)).unwrap();
            let end = promoted.record_at(at(MIB + written)).start;
            assert_ends_at(files.path(), end);
            assert_eq!(check(files.path()).unwrap().main.unused_files, 3);
            assert_eq!(open(files.path()).unwrap().refresh(), Ok(end));

            for gone in [
                history,
                path(files.path(), 1, 0, ""),
                path(files.path(), 1, 1, ""),
            ] {
                fs::remove_file(gone).unwrap();
            }
            assert_eq!(check(files.path()).unwrap().main.span.end, end);
        }
    }
}

#[test]
fn a_later_segment_of_the_same_timeline_under_the_wrong_name_is_damage() {
    let files = archive(&mut wal(), 2);
    fs::write(path(files.path(), 1, 2, ""), segment(&mut wal(), 4)).unwrap();
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "at 0/1200000: page address",
    );
}
