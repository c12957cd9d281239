//! What a check must not pass over in silence.

use super::*;

/// Some segments of timeline 1, and a timeline 2 that forks in the second. Returns the fork too.
pub fn forked(segments: usize) -> (TempDir, Lsn) {
    let (files, last) = (
        archive(&mut wal(), segments),
        wal().record_at(at(MIB + 70_000)),
    );
    let first = switch_segment(&mut promoted_after(last, 2), 1);
    fs::write(path(files.path(), 2, 1, ""), first).unwrap();
    fs::write(history(&files), format!("1\t{}\tpromoted\n", last.end)).unwrap();
    (files, last.end)
}

fn history(files: &TempDir) -> PathBuf {
    files.path().join("00000002.history")
}

#[test]
fn a_timeline_without_wal_gets_a_warning() {
    let (files, fork) = forked(4);
    fs::remove_file(path(files.path(), 2, 1, "")).unwrap();
    let (file, timeline) = (history(&files).display().to_string(), Timeline(2));
    assert_eq!(
        check(files.path()).unwrap().warnings,
        [WalWarning::TimelineWithoutWal {
            file,
            timeline,
            fork
        }]
    );
}

#[test]
fn an_empty_or_cut_history_file_is_named() {
    let (files, fork) = forked(4);
    fs::write(history(&files), format!("1\t{fork}")).unwrap();
    let file = history(&files).display().to_string();
    assert_eq!(
        check(files.path()).unwrap().warnings,
        [WalWarning::CutHistory { file }]
    );
    let line = format!("1\t{fork}");
    for length in "1\t0/1".len()..line.len() {
        fs::write(history(&files), &line[..length]).unwrap();
        for failure in [check(files.path()).err(), open(files.path()).err()] {
            let message = failure.unwrap().message;
            assert!(message.contains("00000002.history may be cut short"));
            assert!(!message.contains("0000000200"), "{message}");
        }
    }
    fs::write(history(&files), "").unwrap();
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "00000002.history is empty",
    );
    fs::remove_file(path(files.path(), 2, 1, "")).unwrap();
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "00000002.history is empty",
    );
}

#[test]
fn a_backup_that_lacks_its_wal_is_named() {
    let with_backup = |first, last| {
        let files = archive(&mut wal(), 3);
        fs::remove_file(path(files.path(), 1, 0, "")).unwrap();
        let stop = path(Path::new(""), 1, last, "");
        let text = format!(
            "STOP WAL LOCATION: {} (file {})\n",
            at(last * MIB + 8),
            stop.display()
        );
        fs::write(path(files.path(), 1, first, ".00000028.backup"), text).unwrap();
        check(files.path()).map(|checked| checked.warnings)
    };
    assert_eq!(with_backup(1, 2), Ok(vec![]));
    let cleaned = with_backup(0, 1).unwrap()[0].to_string();
    assert!(
        cleaned.ends_with("lacks 000000010000000000000010"),
        "{cleaned}"
    );
    assert_fails(
        with_backup(2, 4),
        FailureKind::Invariant,
        "13 is missing, and the backup",
    );
}

#[test]
fn a_tar_file_must_be_whole() {
    let files = archive(&mut wal(), 3);
    let mut builder = tar::Builder::new(Vec::new());
    for index in 0..3 {
        let file = path(files.path(), 1, index, "");
        builder
            .append_path_with_name(&file, file.file_name().unwrap())
            .unwrap();
    }
    let (whole, third) = (builder.into_inner().unwrap(), 2 * (512 + MIB));
    let check_tar = |bytes: &[u8]| {
        let tar = files.path().join("wal.tar");
        fs::write(&tar, bytes).unwrap();
        check(&tar).map(|checked| checked.main.segments)
    };
    let mut blanked = whole.clone();
    blanked[third..third + 512].fill(0);
    type Pack = fn(&[u8]) -> Vec<u8>;
    let packers: [Pack; 4] = [
        <[u8]>::to_vec,
        |bytes| compress(".gz", bytes),
        |bytes| compress(".lz4", bytes),
        |bytes| compress(".zst", bytes),
    ];
    for pack in packers {
        assert_eq!(check_tar(&pack(&whole)), Ok(3));
        assert_fails(
            check_tar(&pack(&blanked)),
            FailureKind::Invariant,
            "data follows a blank header",
        );
        for cut in [third, third + 100] {
            assert_fails(
                check_tar(&pack(&whole[..cut])),
                FailureKind::Invariant,
                "wal.tar is truncated",
            );
        }
    }
    let packed = compress(".gz", &whole);
    assert_fails(
        check_tar(&packed[..packed.len() - 6]),
        FailureKind::Invariant,
        "wal.tar is truncated",
    );
}
