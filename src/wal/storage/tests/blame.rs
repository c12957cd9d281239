//! A user restores the file that a failure names, so it must name the one that is damaged.

use super::*;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_change_near_the_end_of_a_file_is_blamed_on_that_file(
        offset in prop_oneof![MIB - 3000..MIB + 3000, MIB - 8192..MIB - 8168, MIB..MIB + 40],
        length in 32..9000u32, change in 1..=255u8,
    ) {
        // Two of the flags are legal on any page.
        prop_assume!(offset % 8192 != 2 || change & !12 != 0);
        let files = archive(&mut Synthetic::new(identity(), Mix::Fixed(length), 7), 3);
        let damaged = path(files.path(), 1, offset / MIB, "");
        edit(damaged.clone(), |bytes| bytes[offset % MIB] ^= change);
        let message = check(files.path()).unwrap_err().message;
        prop_assert!(message.contains(damaged.to_str().unwrap()), "{}", message);
    }
}

#[test]
fn a_single_file_is_held_to_the_timeline_in_its_name() {
    for page in [0, 40, 127] {
        let files = archive(&mut wal(), 1);
        let file = path(files.path(), 1, 0, "");
        edit(file.clone(), |bytes| bytes[page * 8192 + 4] = 17);
        let words = format!("at {}: page timeline: this page has 17", at(page * 8192));
        assert_fails(check(&file), FailureKind::Invariant, &words);
    }
}

#[test]
fn one_file_with_another_system_identifier_is_no_second_cluster() {
    let cases: [(usize, &[usize], _, _); 5] = [
        (4, &[0], FailureKind::Invariant, "10 is damaged or"),
        (4, &[1], FailureKind::Invariant, "11 is damaged or"),
        (4, &[3], FailureKind::Invariant, "13 is damaged or"),
        (2, &[1], FailureKind::Invariant, "one of them is damaged or"),
        (4, &[2, 3], FailureKind::Input, "the WAL of two clusters"),
    ];
    for (segments, changed, kind, words) in cases {
        let files = archive(&mut wal(), segments);
        for &index in changed {
            edit(path(files.path(), 1, index, ""), |bytes| bytes[24] ^= 1);
        }
        assert_fails(check(files.path()), kind, words);
    }
}

#[test]
fn a_file_that_unpacks_to_less_than_a_page_header_is_truncated() {
    let files = archive(&mut wal(), 1);
    let file = path(files.path(), 1, 0, "");
    edit(file.clone(), |bytes| *bytes = compress(".gz", &bytes[..20]));
    assert_fails(check(&file), FailureKind::Invariant, "is truncated");
}
