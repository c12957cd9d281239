//! Times a directory's fsync, in a file that has no name and so cannot be left behind.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::answers::path::quantile;
use crate::sys::Mount;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Rate, Size};
use crate::wal::lsn::{PAGE_SIZE, SegmentSize};

/// Each size is tried so many times, unless that takes longer than `TIME_FOR_EACH_SIZE`.
const PAGE_TRIES: usize = 50;
const SEGMENT_TRIES: usize = 5;
const TIME_FOR_EACH_SIZE: Duration = Duration::from_secs(1);

/// As the settings `fsync` and `disk_rate` mean them.
#[derive(Debug, Clone, Copy)]
pub struct DiskSpeed {
    pub fsync: Duration,
    /// None if a whole segment takes no longer than a page.
    pub rate: Option<Rate>,
}

/// It writes over a segment that is already on disk, as a standby that recycles its segments does.
pub fn measure(directory: &Path) -> Result<DiskSpeed> {
    let cannot = format!("cannot write in {}", directory.display());
    let file = tempfile::tempfile_in(directory).or_refuse(&cannot)?;
    if Mount::of(directory).in_memory {
        return Err(Failure::input(format!(
            "{} is in memory, where an fsync does nothing; give a directory on the standby's disk",
            directory.display()
        )));
    }
    let segment = SegmentSize::DEFAULT.size();
    // A file system that compresses would hardly write zeros.
    let mut bytes = vec![0; segment.as_usize()];
    Xoshiro256PlusPlus::seed_from_u64(0).fill_bytes(&mut bytes);
    let median_time = |size: Size, tries: usize| {
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.len() < tries && started.elapsed() < TIME_FOR_EACH_SIZE {
            let began = Instant::now();
            let written = file.write_all_at(&bytes[..size.as_usize()], 0);
            written.and_then(|()| file.sync_data()).or_fail(&cannot)?;
            times.push(began.elapsed());
        }
        Result::<_>::Ok(quantile(times.into_iter(), 0.5).unwrap_or_default())
    };
    // The first write also allocates the file's blocks.
    median_time(segment, 1)?;
    let fsync = median_time(PAGE_SIZE, PAGE_TRIES)?;
    let writing = median_time(segment, SEGMENT_TRIES)?.saturating_sub(fsync);
    Ok(DiskSpeed {
        fsync,
        rate: (!writing.is_zero()).then(|| Rate::of(segment, writing)),
    })
}
