//! Archives in which a timeline goes on after another has forked from it.

use super::omissions::forked;
use super::*;

fn check_on(path: &Path, timeline: Option<u32>, to: Option<Lsn>) -> Result<Checked, Failure> {
    let timeline = timeline.map(Timeline);
    crate::wal::storage::check(
        path,
        Demands {
            timeline,
            to,
            ..Demands::default()
        },
    )
}

#[test]
fn every_branch_is_checked() {
    let (files, fork) = forked(4);
    let checked = check(files.path()).unwrap();
    let [other] = &checked.other_branches[..] else {
        panic!("{checked:?}");
    };
    assert_eq!(
        (checked.main.timeline, checked.segments_beyond_fork),
        (Timeline(2), 0)
    );
    assert_eq!(
        (other.timeline, other.span.end),
        (FIRST, end_before(4 * MIB))
    );

    let report = crate::report::wal::check::document(&checked, files.path());
    let report = report.draw(crate::report::document::Medium::Markdown, false);
    for words in [
        "on 2 branches".to_owned(),
        format!("goes on past the fork at {fork}"),
        format!("forks from timeline 1 at {fork}"),
    ] {
        assert!(report.contains(&words), "{report}");
    }

    type Change = fn(PathBuf);
    let cases: [(usize, Change, &str); 4] = [
        (1, |file| edit(file, |bytes| bytes[100] ^= 1), "record CRC"),
        (1, |file| fs::remove_file(file).unwrap(), "11 is missing"),
        (2, |file| fs::remove_file(file).unwrap(), "12 is missing"),
        (3, |file| edit(file, |bytes| bytes.fill(0)), "blank page"),
    ];
    for (index, change, words) in cases {
        let (files, _) = forked(4);
        change(path(files.path(), 1, index, ""));
        assert_fails(check(files.path()), FailureKind::Invariant, words);
        assert_eq!(
            check_on(files.path(), Some(2), None).unwrap().main.segments,
            2
        );
    }
}

#[test]
fn a_newer_timeline_whose_only_segment_is_blank_is_damage() {
    let (files, _) = forked(2);
    edit(path(files.path(), 2, 1, ""), |bytes| bytes.fill(0));
    assert_fails(check(files.path()), FailureKind::Invariant, "blank page");
}

#[test]
fn no_branch_is_chosen_in_silence() {
    let (files, _) = forked(4);
    let (path, to) = (files.path(), Some(at(3 * MIB)));
    assert_fails(check_on(path, None, to), FailureKind::Input, "--timeline");
    assert_fails(open(path), FailureKind::Input, "--timeline");
    assert_fails(
        count(path, Branch::Only, Span::ALL),
        FailureKind::Input,
        "--timeline",
    );
    assert_eq!(check_on(path, Some(1), to).unwrap().segments_beyond_fork, 1);
    assert_fails(
        check_on(path, Some(3), to),
        FailureKind::Input,
        "no segment of timeline 3",
    );
    assert_eq!(
        WalDirectory::open(path, Branch::Newest).unwrap().warnings(),
        [WalWarning::BranchLeftOut {
            timeline: FIRST,
            newest: Timeline(2)
        }]
    );
    let mut production = WalDirectory::open(path, Branch::Given(FIRST)).unwrap();
    assert_eq!(production.refresh(), Ok(end_before(4 * MIB)));
}

#[test]
fn a_promotion_leaves_one_branch() {
    let (files, _) = forked(2);
    fs::rename(
        path(files.path(), 1, 1, ""),
        path(files.path(), 1, 1, ".partial"),
    )
    .unwrap();
    let checked = check(files.path()).unwrap();
    assert_eq!(
        (checked.other_branches.len(), checked.segments_beyond_fork),
        (0, 1)
    );
    assert_eq!(open(files.path()).unwrap().identity().timeline, Timeline(2));
}

#[test]
fn a_reader_does_not_follow_a_stray_timeline() {
    let (files, (stray, _)) = (archive(&mut wal(), 4), forked(4));
    let mut directory = open(files.path()).unwrap();
    for name in ["00000002.history", "000000020000000000000011"] {
        fs::copy(stray.path().join(name), files.path().join(name)).unwrap();
    }
    assert_eq!(directory.refresh(), Ok(end_before(4 * MIB)));
    assert_eq!(directory.identity().timeline, FIRST);
}
