//! Where WAL may end, and where an end is damage.

use super::*;

fn check_to(path: &Path, to: Lsn) -> Result<Checked, Failure> {
    let to = Some(to);
    crate::wal::storage::check(
        path,
        Demands {
            to,
            ..Demands::default()
        },
    )
}

/// No command may take this for whole WAL.
#[track_caller]
fn assert_damaged(path: &Path, words: &str) {
    assert_fails(check(path), FailureKind::Invariant, words);
    assert_fails(open(path), FailureKind::Invariant, words);
    assert_fails(
        count(path, Branch::Only, Span::ALL),
        FailureKind::Invariant,
        words,
    );
}

#[test]
fn blank_or_recycled_last_segments_are_damage_outside_a_pg_wal() {
    let old = segment(&mut wal(), 0);
    for (content, words) in [
        (vec![0; MIB], "a blank page"),
        (old, "the WAL of 0/1000000"),
    ] {
        let files = archive(&mut wal(), 5);
        (2..5).for_each(|index| fs::write(path(files.path(), 1, index, ""), &content).unwrap());
        let words = format!("12 should hold the segment at 0/1200000, but begins with {words}");
        assert_damaged(files.path(), &words);
        assert_eq!(
            check_to(files.path(), at(2 * MIB))
                .unwrap()
                .main
                .unused_files,
            3
        );
        assert_fails(
            check_to(files.path(), at(2 * MIB + 8)),
            FailureKind::Invariant,
            &words,
        );
        as_pg_wal(files.path());
        assert_ends_at(files.path(), end_before(2 * MIB));
    }
}

#[test]
fn a_last_segment_under_its_plain_name_must_be_finished() {
    let record_end = (end_before(MIB + 100_000) - at(MIB)).as_usize();
    for cut in [40, record_end, 65_536, MIB - 8192] {
        let files = archive(&mut wal(), 2);
        let last = path(files.path(), 1, 1, "");
        edit(last.clone(), |bytes| bytes[cut..].fill(0));
        assert_damaged(files.path(), "11 is named as a finished segment");
        assert_damaged(&last, "11 is named as a finished segment");
        assert!(check_to(files.path(), end_before(MIB + cut)).is_ok());
        edit(last.clone(), |bytes| bytes.truncate(cut));
        assert_damaged(files.path(), "11 is truncated");
        assert!(check_to(files.path(), end_before(MIB + cut)).is_ok());
        fs::rename(last, path(files.path(), 1, 1, ".partial")).unwrap();
        assert_ends_at(files.path(), end_before(MIB + cut));
    }
}

/// A switch record may leave as few bytes on a page, and zeros after that one are valid.
#[test]
fn zeros_after_the_last_bytes_of_a_record_that_crosses_a_cut_are_the_end() {
    for cut in [MIB, MIB + MIB / 2] {
        let header = if cut == MIB { 40 } else { 24 };
        let seeded = |seed| Synthetic::new(identity(), Mix::Oltp, seed);
        let end = cut + header + 8;
        let mut all = (0..2000).map(seeded);
        let mut wal = all
            .find(|it| it.clone().record_at(at(cut)).end == at(end))
            .unwrap();
        let files = archive(&mut wal, 2);
        edit(path(files.path(), 1, 1, ""), |bytes| {
            bytes[end - MIB..].fill(0)
        });
        for given in [files.path(), &path(files.path(), 1, 1, "")] {
            assert_damaged(given, "11 is named as a finished segment");
        }
        as_pg_wal(files.path());
        assert_ends_at(files.path(), at(end));
        let beyond = check_to(files.path(), at(end + 8));
        assert_fails(beyond, FailureKind::Invariant, "is missing");
    }
}

#[test]
fn a_finished_segment_may_end_in_zeros() {
    let ends_in_zero = |&index: &usize| segment(&mut wal(), index)[MIB - 1] == 0;
    let (index, files) = ((0..100).find(ends_in_zero).unwrap(), tempdir().unwrap());
    fs::write(path(files.path(), 1, index, ""), segment(&mut wal(), index)).unwrap();
    fs::write(path(files.path(), 1, index + 1, ".partial"), vec![0; MIB]).unwrap();
    assert_ends_at(files.path(), end_before((index + 1) * MIB));
}

#[test]
fn generated_wal_is_finished_wherever_it_stops() {
    let (mut wal, files) = (
        Synthetic::new(identity(), Mix::Boundary, 3),
        tempdir().unwrap(),
    );
    for index in 0..30 {
        let file = path(files.path(), 1, index, "");
        fs::write(&file, segment(&mut wal, index)).unwrap();
        assert_eq!(check(&file).unwrap().main.stored_end, at((index + 1) * MIB));
    }
}

#[test]
fn blank_first_pages_are_called_that() {
    for suffix in ["", ".partial"] {
        let (files, mut bytes) = (tempdir().unwrap(), segment(&mut wal(), 0));
        bytes[..16_384].fill(0);
        fs::write(path(files.path(), 1, 0, suffix), bytes).unwrap();
        assert_damaged(files.path(), "begins with a blank page");
    }
    let files = tempdir().unwrap();
    fs::write(path(files.path(), 1, 0, ".partial"), vec![0; MIB]).unwrap();
    assert_fails(check(files.path()), FailureKind::Input, "holds no WAL");
}

#[test]
fn a_second_file_for_a_segment_must_equal_the_first() {
    let files = archive(&mut wal(), 2);
    let (copy, mut bytes) = (path(files.path(), 1, 1, ".gz"), segment(&mut wal(), 1));
    fs::write(&copy, compress(".gz", &bytes)).unwrap();
    assert_ends_at(files.path(), end_before(2 * MIB));
    bytes[5000] ^= 1;
    fs::write(&copy, compress(".gz", &bytes)).unwrap();
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "11.gz differs at 0/1101388",
    );

    let plain = path(files.path(), 1, 1, "");
    fs::remove_file(copy).unwrap();
    fs::rename(&plain, path(files.path(), 1, 1, ".partial")).unwrap();
    fs::write(plain, vec![0; MIB]).unwrap();
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "11 differs at 0/1100000",
    );
}

#[test]
fn a_segment_that_a_restore_would_not_find_fails_the_check() {
    for suffix in [".bak", ".partial"] {
        let files = archive(&mut wal(), 3);
        fs::rename(
            path(files.path(), 1, 1, ""),
            path(files.path(), 1, 1, suffix),
        )
        .unwrap();
        assert_fails(
            check(files.path()),
            FailureKind::Invariant,
            "will not find it",
        );
        assert_eq!(open(files.path()).unwrap().span().end, end_before(3 * MIB));
    }
}

#[test]
fn an_lz4_file_may_have_several_frames_but_each_must_end() {
    let (files, bytes) = (tempdir().unwrap(), segment(&mut wal(), 0));
    let frames = [
        compress(".lz4", &bytes[..9000]),
        compress(".lz4", &bytes[9000..]),
    ]
    .concat();
    let file = path(files.path(), 1, 0, ".lz4");
    fs::write(&file, &frames).unwrap();
    assert_ends_at(files.path(), end_before(MIB));
    fs::write(&file, &frames[..frames.len() - 4]).unwrap();
    assert_damaged(files.path(), "is truncated");
}

/// A `pg_wal` of three segments that is blank from `end` on, with a status file for the second.
fn pg_wal_with_status(status: &str, end: usize) -> TempDir {
    let files = archive(&mut wal(), 3);
    as_pg_wal(files.path());
    fs::write(path(&files.path().join("archive_status"), 1, 1, status), "").unwrap();
    for index in 1..3 {
        let kept = end.saturating_sub(index * MIB).min(MIB);
        edit(path(files.path(), 1, index, ""), |bytes| {
            bytes[kept..].fill(0)
        });
    }
    files
}

#[test]
fn a_status_file_shows_how_far_a_pg_wal_went() {
    let half = MIB + MIB / 2;
    for (status, end) in [(".ready", half), (".ready", MIB), (".done", MIB)] {
        let files = pg_wal_with_status(status, end);
        assert_damaged(files.path(), &format!("11{status} shows that more"));
    }
    for status in [".ready", ".done"] {
        for end in [2 * MIB, half + MIB] {
            let files = pg_wal_with_status(status, end);
            assert_ends_at(files.path(), end_before(end));
            assert_eq!(check(files.path()).unwrap().warnings, []);
        }
    }
    // A backup of a standby looks like this.
    let checked = check(pg_wal_with_status(".done", half).path()).unwrap();
    assert!(matches!(
        checked.warnings[..],
        [WalWarning::DoneButNotFull { .. }]
    ));

    // So does a standby that has streamed to the end of a timeline.
    let files = pg_wal_with_status(".ready", half);
    let second = path(files.path(), 1, 1, "");
    assert_damaged(&second, "11.ready shows that more");
    let history = format!("1\t{}\tpromoted\n", end_before(half));
    fs::write(files.path().join("00000002.history"), history).unwrap();
    assert_ends_at(files.path(), end_before(half));
    assert_ends_at(&second, end_before(half));
}
