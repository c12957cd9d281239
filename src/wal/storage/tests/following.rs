//! Directories that grow while they are read.

use super::*;
use crate::wal::storage::catalog::Catalog;
use crate::wal::storage::follow::Tail;
use crate::wal::storage::segments::Segments;

fn write_history(directory: &Path, timeline: u32, switch: Lsn) {
    let content = compress(".lz4", format!("1\t{switch}\tpromoted\n").as_bytes());
    fs::write(
        directory.join(format!("{timeline:08X}.history.lz4")),
        content,
    )
    .unwrap();
}

#[test]
fn new_files_are_found_under_any_name_and_in_a_new_subdirectory() {
    let files = archive(&mut wal(), 1);
    let mut directory = open(files.path()).unwrap();
    let group = files.path().join("0000000100000000");
    let with_checksum = format!("-{}.gz", "0f".repeat(20));
    for (index, parent, suffix) in [
        (1, files.path(), &with_checksum[..]),
        (2, &group, &with_checksum),
        (3, &group, ".GZ"),
        (4, files.path(), ".gz.partial"),
    ] {
        assert_eq!(directory.refresh(), Ok(end_before(index * MIB)));
        fs::create_dir_all(parent).unwrap();
        fs::write(
            path(parent, 1, index, suffix),
            compress(".gz", &segment(&mut wal(), index)),
        )
        .unwrap();
        assert_eq!(directory.refresh(), Ok(end_before((index + 1) * MIB)));
    }
}

#[test]
fn a_compressed_file_is_read_again_as_it_grows() {
    for suffix in [".gz", ".lz4", ".zst"] {
        let files = archive(&mut wal(), 1);
        let mut directory = open(files.path()).unwrap();
        let packed = compress(suffix, &segment(&mut wal(), 1));
        let mut file = fs::File::create(path(files.path(), 1, 1, suffix)).unwrap();
        let cuts = [
            0,
            0,
            1,
            5,
            30,
            packed.len() / 2,
            packed.len() - 3,
            packed.len(),
        ];
        for cut in cuts.windows(2) {
            file.write_all(&packed[cut[0]..cut[1]]).unwrap();
            directory.refresh().unwrap();
        }
        assert_eq!(directory.span().end, end_before(2 * MIB), "{suffix}");
    }
}

#[test]
fn one_look_finds_both_new_wal_and_the_timeline_after_it() {
    let files = archive(&mut wal(), 1);
    let mut directory = open(files.path()).unwrap();
    let last = wal().record_at(at(2 * MIB + 70_000));
    // Timeline 2 is taken by another server, whose WAL is not here.
    let mut promoted = promoted_after(last, 3);
    write_history(files.path(), 2, end_before(9000));
    write_history(files.path(), 3, last.end);
    fs::write(path(files.path(), 1, 1, ""), segment(&mut wal(), 1)).unwrap();
    assert_eq!(directory.clone().refresh(), Ok(end_before(2 * MIB)));
    fs::write(
        path(files.path(), 3, 2, ""),
        switch_segment(&mut promoted, 2),
    )
    .unwrap();
    assert_eq!(
        directory.refresh(),
        Ok(promoted.record_at(at(3 * MIB)).start)
    );
    assert_eq!(directory.timeline_end(FIRST), Some((last.end, Timeline(3))));
}

#[test]
fn a_reader_that_has_passed_the_switch_point_goes_back_to_it() {
    let files = archive(&mut wal(), 2);
    fs::rename(
        path(files.path(), 1, 1, ""),
        path(files.path(), 1, 1, ".partial"),
    )
    .unwrap();
    let mut directory = open(files.path()).unwrap();
    let last = wal().record_at(at(MIB + 70_000));
    let mut promoted = promoted_after(last, 2);
    let bytes = switch_segment(&mut promoted, 1);
    write_history(files.path(), 2, last.end);
    // pg_receivewal fetches the segment again from its start.
    fs::write(path(files.path(), 2, 1, ".partial"), &bytes[..30_000]).unwrap();
    assert_eq!(directory.refresh(), Ok(end_before(2 * MIB)));
    fs::write(path(files.path(), 2, 1, ".partial"), &bytes).unwrap();
    assert_eq!(
        directory.refresh(),
        Ok(promoted.record_at(at(2 * MIB)).start)
    );
    let mut served = vec![0; 500_000];
    directory.read(Timeline(2), at(MIB), &mut served).unwrap();
    assert!(served == bytes[..500_000]);
}

#[test]
fn a_reader_starts_anew_when_its_place_was_recycled_while_it_was_idle() {
    let files = archive(&mut wal(), 1);
    let mut directory = open(files.path()).unwrap();
    fs::remove_file(path(files.path(), 1, 0, "")).unwrap();
    fs::write(path(files.path(), 1, 5, ""), segment(&mut wal(), 5)).unwrap();
    assert_eq!(directory.refresh(), Ok(end_before(6 * MIB)));
    assert_eq!(directory.span().start, at(5 * MIB));
}

#[test]
fn a_stall_has_its_cause_named() {
    let obstacle = |change: &dyn Fn(&Path)| {
        let files = archive(&mut wal(), 1);
        let mut tail = Tail {
            segments: Segments::new(Catalog::read(files.path(), Branch::Only, None).unwrap()),
            last_record: None,
        };
        change(files.path());
        tail.advance().unwrap();
        tail.obstacle().unwrap().unwrap_or_default()
    };
    let write = |dir: &Path, index, suffix, bytes: &[u8]| {
        fs::write(path(dir, 1, index, suffix), bytes).unwrap()
    };
    let [old, next, later] = [0, 1, 2].map(|index| segment(&mut wal(), index));
    assert_eq!(obstacle(&|_| ()), "");
    assert_eq!(obstacle(&|dir| write(dir, 2, "", &old)), "");
    assert_eq!(
        obstacle(&|dir| write(dir, 1, ".partial", &next[..9000])),
        ""
    );
    assert!(obstacle(&|dir| write(dir, 2, "", &later)).contains("11 is missing, though"));
    let half = &compress(".gz", &next)[..60_000];
    assert!(
        obstacle(&|dir| write(dir, 1, ".gz", half)).contains("11.gz is shorter than a segment")
    );
    assert!(obstacle(&|dir| write(dir, 1, "", &later)).contains("at 0/1100000: page address"));
}
