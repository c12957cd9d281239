//! Compares the segment files that a client has stored with the WAL that it was served.

use std::fmt::Display;
use std::fs::File;
use std::path::PathBuf;

use crate::backends::transport::Source;
use crate::sys;
use crate::values::units::Size;
use crate::wal::is_zero;
use crate::wal::lsn::{Lsn, Span, Timeline};
use crate::wal::storage::{SegmentFile, SegmentName, StoredFile, history_name, segments_in};

const BLOCK: Size = Size::kib(256);

/// The first byte that a directory does not hold as it should.
#[derive(Debug, Clone)]
pub struct Mismatch {
    pub position: Lsn,
    pub detail: String,
}

fn mismatch(position: Lsn, detail: impl Display) -> Mismatch {
    let detail = detail.to_string();
    Mismatch { position, detail }
}

pub struct StoredWal {
    directory: PathBuf,
    source: Source,
    /// The WAL before this has been found right, and is not read again.
    checked: Lsn,
}

impl StoredWal {
    pub fn new(directory: PathBuf, source: Source) -> Self {
        let checked = source.start();
        Self {
            directory,
            source,
            checked,
        }
    }

    pub fn checked(&self) -> Lsn {
        self.checked
    }

    pub fn has_segments(&self) -> bool {
        let size = self.source.identity().segment_size;
        matches!(segments_in(&self.directory, size), Ok(Some(_)))
    }

    /// Makes the next check read everything again.
    pub fn forget(&mut self) {
        self.checked = self.source.start();
    }

    /// Checks that the directory holds all the WAL before `end`.
    pub fn check_up_to(&mut self, end: Lsn) -> Result<(), Mismatch> {
        let segment_size = self.source.identity().segment_size;
        while self.checked < end {
            let part = Span {
                start: self.checked,
                end: end.min(self.checked.segment_end(segment_size)),
            };
            let outcome = self.check_segment(part);
            self.checked = outcome
                .as_ref()
                .map_or_else(|it| it.position, |()| part.end);
            outcome?;
        }
        Ok(())
    }

    /// Checks that a power cut now would leave the WAL before `end`, as far as the directory has it.
    pub fn check_synced(&mut self, end: Lsn) -> Result<(), Mismatch> {
        let segment_size = self.source.identity().segment_size;
        // The last segment comes first, since a client that syncs too late is doing so right now.
        let mut end = end;
        while end > self.source.start() {
            let start = Lsn(end.0 - 1).segment_start(segment_size);
            self.check_segment_synced(Span { start, end })?;
            end = start;
        }
        Ok(())
    }

    /// One synced copy is enough. A file that is renamed meanwhile shows nothing either way.
    fn check_segment_synced(&mut self, part: Span) -> Result<(), Mismatch> {
        let name = self.segment_name(part);
        let mut copies = Vec::new();
        for file in self.files_named(&name.to_string(), part.start)? {
            let opened = File::open(self.directory.join(&file));
            match opened.and_then(|it| sys::unsynced(&it, 0..part.size().bytes())) {
                Ok(unsynced) => copies.push((unsynced, file)),
                Err(_) => return Ok(()),
            }
        }
        tiny_sort::stable::sort(&mut copies);
        let Some((unsynced, file)) = copies.last().filter(|it| it.0 > Size::ZERO).cloned() else {
            return Ok(());
        };
        for (_, copy) in copies.iter().filter(|it| it.0 == Size::ZERO) {
            let path = self.directory.join(copy);
            let segment = SegmentFile::new(StoredFile::at(path.clone()), name, true);
            if self.compare(&segment, part).is_ok() || !path.exists() {
                return Ok(());
            }
        }
        let detail = format_args!(
            "{unsynced} of {} had not reached the disk",
            file.escape_debug()
        );
        Err(mismatch(part.start, detail))
    }

    /// Returns whether the timeline's history file is there. One that is there must be right.
    pub fn check_history(&self, timeline: Timeline, switch: Lsn) -> Result<bool, Mismatch> {
        let files = self.files_named(&history_name(timeline), switch)?;
        let Some(first) = files.first() else {
            return Ok(false);
        };
        let served = self.source.history_file(timeline).ok();
        let read = |file| {
            StoredFile::at(self.directory.join(file))
                .read_history()
                .ok()
        };
        if files.iter().any(|file| read(file) == served) {
            return Ok(true);
        }
        let detail = format_args!("{} is not as it was served", first.escape_debug());
        Err(mismatch(switch, detail))
    }

    /// The files whose names begin with `name`, since clients add `.partial`, `.gz` and the like.
    fn files_named(&self, name: &str, position: Lsn) -> Result<Vec<String>, Mismatch> {
        let entries = std::fs::read_dir(&self.directory).map_err(|error| {
            mismatch(
                position,
                format_args!("its directory cannot be read: {error}"),
            )
        })?;
        let mut files: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|file| file.starts_with(name) && self.directory.join(file).is_file())
            .collect();
        tiny_sort::stable::sort(&mut files);
        Ok(files)
    }

    /// Recovery reads a segment in which a timeline ends from the new timeline's file.
    fn segment_name(&self, part: Span) -> SegmentName {
        let timeline = self.source.timeline_at(Lsn(part.end.0 - 1));
        SegmentName::new(timeline, part.start, self.source.identity().segment_size)
    }

    fn check_segment(&mut self, part: Span) -> Result<(), Mismatch> {
        let name = self.segment_name(part);
        let mut first_mismatch = None;
        for file in self.files_named(&name.to_string(), part.start)? {
            // A file may be short under any name, since only `part` of it has to be there.
            let segment = SegmentFile::new(StoredFile::at(self.directory.join(&file)), name, true);
            match self.compare(&segment, part) {
                Ok(()) => return Ok(()),
                Err(found) => {
                    let detail = format_args!("{} {}", file.escape_debug(), found.detail);
                    first_mismatch.get_or_insert(mismatch(found.position, detail));
                }
            }
        }
        let missing = || mismatch(part.start, format_args!("its directory has no file {name}"));
        Err(first_mismatch.unwrap_or_else(missing))
    }

    fn compare(&mut self, segment: &SegmentFile, part: Span) -> Result<(), Mismatch> {
        let unreadable =
            |error: &dyn Display| mismatch(part.start, format_args!("cannot be read: {error}"));
        let segment_size = self.source.identity().segment_size;
        let file = segment
            .open(segment_size)
            .map_err(|error| unreadable(&error))?;
        let length = file.size().map_err(|error| unreadable(&error))?;
        let file_end = part.start.segment_start(segment_size) + length;
        let (mut stored, mut served) = (Vec::new(), Vec::new());
        let mut at = part.start;
        while at < part.end.min(file_end) {
            let size = BLOCK.min(part.end.min(file_end) - at);
            stored.resize(size.as_usize(), 0);
            served.resize(size.as_usize(), 0);
            file.read_padded(at.segment_offset(segment_size).bytes(), &mut stored)
                .map_err(|error| unreadable(&error))?;
            self.source
                .read(at, &mut served)
                .map_err(|error| unreadable(&error))?;
            if stored != served {
                let same = stored
                    .iter()
                    .zip(&served)
                    .take_while(|(a, b)| a == b)
                    .count();
                let position = at + Size(same as u64);
                let offset = position.segment_offset(segment_size).bytes();
                let found = if is_zero(&stored[same..]) {
                    "zeros"
                } else {
                    "other bytes"
                };
                let detail =
                    format_args!("has {found} in place of the WAL, from its byte {offset}");
                return Err(mismatch(position, detail));
            }
            at += size;
        }
        let bytes = length.bytes();
        if at < part.end {
            return Err(mismatch(at, format_args!("ends after {bytes} bytes")));
        }
        if length > segment_size.size() {
            let detail = format_args!("has {bytes} bytes, which is more than a segment");
            return Err(mismatch(part.start, detail));
        }
        Ok(())
    }
}
