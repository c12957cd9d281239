//! `--from`, `--to`, the comparison with the generator, and the bytes that no CRC covers.

use super::*;

const MIX: Mix = Mix::Fixed(700_000);
const ORIGINAL: Option<Original> = Some(Original { mix: MIX, seed: 7 });

fn long_records() -> Synthetic {
    Synthetic::new(identity(), MIX, 7)
}

fn demand(
    path: &Path,
    from: usize,
    to: usize,
    original: Option<Original>,
) -> Result<Checked, Failure> {
    let (from, to) = (Some(at(from)), Some(at(to)));
    crate::wal::storage::check(
        path,
        Demands {
            from,
            to,
            original,
            timeline: None,
        },
    )
}

#[test]
fn bytes_of_records_that_are_cut_off_are_counted_and_only_the_generator_finds_a_flip_there() {
    let mut wal = long_records();
    let files = archive(&mut wal, 3);
    fs::remove_file(path(files.path(), 1, 0, "")).unwrap();
    let (first, last) = (wal.record_at(at(MIB)).end, wal.record_at(at(3 * MIB)).start);
    let checked = check(files.path()).unwrap();
    assert_eq!(
        checked.main.verified,
        Some(Span {
            start: first,
            end: last
        })
    );
    assert_eq!(
        checked.main.coverage.cut_off,
        (first - at(MIB)) + (at(3 * MIB) - last)
    );
    assert_eq!(
        demand(files.path(), MIB, 3 * MIB, ORIGINAL)
            .unwrap()
            .main
            .compared,
        Some(Size::mib(2))
    );
    for (index, offset) in [(1, 291), (2, MIB - 1)] {
        let flip = || edit(path(files.path(), 1, index, ""), |bytes| bytes[offset] ^= 1);
        flip();
        assert!(demand(files.path(), MIB, 3 * MIB, None).is_ok());
        let words = format!("differs at {}", at(index * MIB + offset));
        assert_fails(
            demand(files.path(), MIB, 3 * MIB, ORIGINAL),
            FailureKind::Invariant,
            &words,
        );
        flip();
    }
    let other_seed = Some(Original { mix: MIX, seed: 8 });
    assert_fails(
        demand(files.path(), MIB, 3 * MIB, other_seed),
        FailureKind::Invariant,
        "not made with --seed 8",
    );
}

#[test]
fn a_range_that_is_not_all_there_fails_the_check() {
    let lacks = |change: &dyn Fn(&Path), words: &str| {
        let files = archive(&mut long_records(), 3);
        change(files.path());
        assert_fails(
            demand(files.path(), 0, 3 * MIB, None),
            FailureKind::Invariant,
            words,
        );
    };
    let remove = |directory: &Path, index| fs::remove_file(path(directory, 1, index, "")).unwrap();
    lacks(&|dir| remove(dir, 0), "0/1000000 to 0/1100000 is missing");
    lacks(&|dir| remove(dir, 1), "11 is missing");
    lacks(&|dir| remove(dir, 2), "0/1200000 to 0/1300000 is missing");
    lacks(
        &|dir| (0..3).for_each(|index| remove(dir, index)),
        "holds no WAL",
    );
    lacks(
        &|dir| edit(path(dir, 1, 2, ""), |bytes| bytes.truncate(9000)),
        "12 is truncated",
    );
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_reader_that_died_has_all_before_that_byte_and_nothing_after(
        cut in prop_oneof![MIB + 40..2 * MIB - 8, 2 * MIB - 8000..2 * MIB - 8], padded: bool,
    ) {
        let files = archive(&mut long_records(), 1);
        let whole = segment(&mut long_records(), 1);
        // A cut inside a page header or just before a record's end looks like a torn write.
        prop_assume!(cut % 8192 >= 24 && long_records().record_at(at(cut)).end > at(cut + 512));
        let mut stored = whole[..cut - MIB].to_vec();
        stored.resize(if padded { MIB } else { cut - MIB }, 0);
        fs::write(path(files.path(), 1, 1, ".partial"), stored).unwrap();
        prop_assert_eq!(
            demand(files.path(), 0, cut, ORIGINAL).map(|checked| checked.main.stored_end),
            Ok(at(cut))
        );
        for original in [None, ORIGINAL] {
            assert_fails(
                demand(files.path(), 0, cut + 8, original),
                FailureKind::Invariant,
                "is missing",
            );
        }
    }
}
