//! Where received WAL goes: always through the verifier, and then to segment files or nowhere.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::replication::receiver::Verified;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};
use crate::wal::storage::{Readers, ResumePoint, SegmentWriter};
use crate::wal::verifier::Verifier;
use crate::wal::{Coverage, CutPoint, Expected};

#[derive(Debug, Clone, Default)]
pub struct Storage {
    pub directory: Option<PathBuf>,
    /// Whether each flush reaches the disk.
    pub really_syncs: bool,
    /// Where WAL that is not stored is written and synced. The default is TMPDIR.
    pub scratch: Option<PathBuf>,
}

enum Store {
    Nowhere,
    /// One temporary file that every segment overwrites. It costs a real fsync and leaves nothing behind.
    Scratch(File, PathBuf),
    Segments(SegmentWriter),
}

pub struct Sink {
    system_id: u64,
    pub segment_size: SegmentSize,
    timeline: Timeline,
    verifier: Verifier,
    /// What the verifiers before this one covered.
    covered: Coverage,
    store: Store,
    really_syncs: bool,
    written: Lsn,
}

impl Sink {
    /// Call [`Self::begin`] before any WAL comes.
    pub fn open(
        storage: &Storage,
        system_id: u64,
        segment_size: SegmentSize,
        readers: Readers,
    ) -> Result<Self> {
        let store = match &storage.directory {
            Some(directory) => Store::Segments(SegmentWriter::open(
                directory,
                system_id,
                segment_size,
                readers,
            )?),
            None if storage.really_syncs => {
                let directory = storage.scratch.clone().unwrap_or_else(std::env::temp_dir);
                let cannot = format!("cannot make a file to fsync in {}", directory.display());
                Store::Scratch(
                    tempfile::tempfile_in(&directory).or_fail(cannot)?,
                    directory,
                )
            }
            None => Store::Nowhere,
        };
        let (verifier, really_syncs) = (
            Verifier::new(Lsn::INVALID, Expected::default()),
            storage.really_syncs,
        );
        Ok(Self {
            system_id,
            segment_size,
            timeline: Timeline::FIRST,
            verifier,
            covered: Coverage::default(),
            store,
            really_syncs,
            written: Lsn::INVALID,
        })
    }

    pub fn resume_point(&self) -> Option<ResumePoint> {
        match &self.store {
            Store::Segments(writer) => writer.resume_point(),
            _ => None,
        }
    }

    /// Starts a new verifier at a page boundary, forgetting what came before.
    pub fn begin(&mut self, start: Lsn, timeline: Timeline) {
        let expected = Expected {
            system_id: Some(self.system_id),
            segment_size: Some(self.segment_size),
            timeline: Some(timeline),
        };
        self.covered = self.covered + self.verifier.coverage();
        (self.verifier, self.timeline) = (Verifier::new(start, expected), timeline);
    }

    /// Goes on from the same position, on a later timeline, if the new timeline's file can be given the
    /// start of the segment. Otherwise it goes back to there.
    pub fn continue_on(&mut self, timeline: Timeline) {
        let segment_start = self.position().segment_start(self.segment_size);
        if let Store::Segments(writer) = &self.store
            && !writer.has_partial_segment()
            && self.position() > segment_start
        {
            return self.begin(segment_start, timeline);
        }
        self.verifier.allow_timeline(timeline);
        self.timeline = timeline;
    }

    pub fn check_system(&self, system_id: u64) -> Result<()> {
        if system_id == self.system_id {
            return Ok(());
        }
        Err(Failure::failed(format!(
            "the server is now another cluster: system identifier {system_id}, not {}",
            self.system_id
        )))
    }

    pub fn position(&self) -> Lsn {
        self.verifier.position()
    }

    pub fn place(&self) -> CutPoint {
        self.verifier.cut_point()
    }

    pub fn timeline(&self) -> Timeline {
        self.timeline
    }

    pub fn unknown_magic(&self) -> Option<u16> {
        self.verifier.unknown_magic()
    }

    pub fn stores(&self) -> bool {
        matches!(self.store, Store::Segments(_))
    }

    pub fn verify(&mut self, payload: &[u8]) -> Result<Verified> {
        self.verifier.feed(payload)?;
        Ok(Verified {
            place: self.verifier.cut_point(),
            coverage: Some(self.covered + self.verifier.coverage()),
        })
    }

    pub fn write(&mut self, start: Lsn, bytes: &[u8]) -> Result<()> {
        self.written = start + Size::of(bytes);
        match &mut self.store {
            Store::Nowhere => Ok(()),
            Store::Scratch(file, directory) => file
                .write_all_at(bytes, start.segment_offset(self.segment_size).bytes())
                .or_fail(format_args!("cannot write in {}", directory.display())),
            Store::Segments(writer) => writer.write(self.timeline, start, bytes),
        }
    }

    pub fn sync(&mut self) -> Result<()> {
        // A segment gets its final name only once it is on disk, even if other flushes are simulated.
        let ends_segment = self.written.segment_offset(self.segment_size) == Size::ZERO;
        match &mut self.store {
            Store::Scratch(file, directory) => file
                .sync_data()
                .or_fail(format_args!("cannot fsync in {}", directory.display())),
            Store::Segments(writer) if self.really_syncs || ends_segment => writer.sync(),
            _ => Ok(()),
        }
    }

    pub fn write_history(&mut self, timeline: Timeline, content: &[u8]) -> Result<()> {
        match &mut self.store {
            Store::Segments(writer) => writer.write_history(timeline, content),
            _ => Ok(()),
        }
    }
}
