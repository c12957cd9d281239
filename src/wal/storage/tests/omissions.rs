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
    fs::write(history(&files), "1\t0/11").unwrap();
    assert_fails(
        check(files.path()),
        FailureKind::Invariant,
        "00000002.history may be cut short",
    );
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
