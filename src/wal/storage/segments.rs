//! Reads bytes by position from the files of a catalog, and from those that have joined them since.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use super::catalog::{Catalog, preference};
use super::file::{self, SegmentFile};
use super::listing::{ListedSegment, Listing};
use super::name::{FileName, Suffix};
use super::range::FileRange;
use super::stream::Stream;
use crate::values::failure::{Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::Lsn;
use crate::wal::{Expected, is_zero};

/// A chunk and the search for its last record can touch this many segments, and unpacking is slow.
const OPEN_FILES: usize = 3;
/// No archive keeps more files than this for one segment.
const MOST_NAMESAKES: usize = 8;

#[derive(Debug, Clone)]
pub struct Segments {
    pub catalog: Arc<Catalog>,
    /// Newest last. Clones share the files.
    open: VecDeque<Arc<OpenSegment>>,
    /// Whether a compressed segment that is read from its start is unpacked as it is read.
    streams: bool,
}

#[derive(Debug)]
struct OpenSegment {
    start: Lsn,
    file: SegmentFile,
    /// The file's state before it was opened.
    version: Option<FileVersion>,
    bytes: SegmentBytes,
}

#[derive(Debug)]
enum SegmentBytes {
    Whole(FileRange),
    Streamed(Mutex<Stream>),
}

/// Changes whenever a file is written or replaced.
#[derive(Debug, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    length: u64,
    modified: SystemTime,
}

impl FileVersion {
    fn of(file: &SegmentFile) -> Option<Self> {
        let metadata = file.stored.path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            length: metadata.len(),
            modified: metadata.modified().ok()?,
        })
    }
}

impl Segments {
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog: Arc::new(catalog),
            open: VecDeque::new(),
            streams: false,
        }
    }

    /// A reader for one that verifies what it reads, and mostly goes forward. It gives out a compressed
    /// file's bytes before their checksum is known, so it is not for a sender.
    pub fn streaming(&self) -> Self {
        Self {
            catalog: self.catalog.clone(),
            open: VecDeque::new(),
            streams: true,
        }
    }

    pub fn expected(&self) -> Expected {
        let identity = self.catalog.identity;
        Expected {
            system_id: Some(identity.system_id),
            segment_size: Some(identity.segment_size),
            timeline: self.catalog.knows_timeline.then_some(identity.timeline),
        }
    }

    /// Reads up to the end of the segment that holds `at`. Returns 0 if there is no such file or byte.
    pub fn read(&mut self, at: Lsn, out: &mut [u8]) -> Result<usize> {
        let size = self.catalog.identity.segment_size;
        let (start, offset) = (at.segment_start(size), at.segment_offset(size));
        let count = out.len().min((at.segment_end(size) - at).as_usize());
        let mut may_stream = self.streams && offset == Size::ZERO;
        loop {
            let was_open = self.open.iter().any(|segment| segment.start == start);
            let Some(segment) = self.opened(start, may_stream)? else {
                return Ok(0);
            };
            let stream = match &segment.bytes {
                SegmentBytes::Streamed(stream) => stream,
                SegmentBytes::Whole(bytes) => {
                    let read = bytes.read_padded(offset.0, &mut out[..count]);
                    return read.map_err(|error| {
                        Failure::failed(error).within(file::cannot_read(&segment.file.stored.path))
                    });
                }
            };
            let mut stream = stream.lock().unwrap_or_else(PoisonError::into_inner);
            if stream.read(offset, &mut out[..count]).is_some() {
                return Ok(count);
            }
            self.open.retain(|segment| segment.start != start);
            may_stream &= was_open;
        }
    }

    /// Closes each file that reaches beyond `at` and has changed since it was opened. An open file may be an
    /// unpacked copy of one that has grown since, or may have been replaced under its name.
    pub fn close_changed_files(&mut self, at: Lsn) -> Result<()> {
        let size = self.catalog.identity.segment_size;
        for segment in std::mem::take(&mut self.open) {
            if segment.start.segment_end(size) <= at
                || self
                    .find(segment.start)?
                    .is_some_and(|file| FileVersion::of(&file) == segment.version)
            {
                self.open.push_back(segment);
            }
        }
        Ok(())
    }

    /// The file that holds `at`, or the name that it should have.
    pub fn describe(&self, at: Lsn) -> String {
        match self.find(at) {
            Ok(Some(file)) => file.to_string(),
            _ => self.catalog.name_of(at).to_string(),
        }
    }

    /// The file that now holds the segment of `at`.
    pub fn find(&self, at: Lsn) -> Result<Option<SegmentFile>> {
        let catalog = &self.catalog;
        let listed = catalog
            .files
            .get(&at.segment_start(catalog.identity.segment_size));
        let listed = listed
            .map(|listed| &listed.file)
            .filter(|file| file.stored.exists());
        // An unfinished file may since have been joined by the finished one.
        let (
            Some(index),
            None
            | Some(SegmentFile {
                may_be_short: true, ..
            }),
        ) = (&catalog.index, listed)
        else {
            return Ok(listed.cloned());
        };
        let name = catalog.name_of(at);
        let mut namesakes = index.segments_from(name, MOST_NAMESAKES)?;
        namesakes.retain(|file| {
            file.name.is_same_wal(FileName::Segment {
                name,
                partial: false,
            }) && file.suffix != Suffix::Temporary
        });
        let best = match &namesakes[..] {
            [] => None,
            [only] => Some(SegmentFile::new(
                only.stored.clone(),
                name,
                only.name.is_partial(),
            )),
            several => {
                let segments = Listing::of_files(several)?.segments.into_iter();
                let best = segments.min_by_key(|listed| preference(listed, self.is_used(listed)));
                best.map(|listed| listed.file)
            }
        };
        // The file may still be growing, whatever its name says.
        Ok(best.map(|file| SegmentFile {
            may_be_short: true,
            ..file
        }))
    }

    /// False for a file that was made or recycled in advance.
    pub fn is_used(&self, listed: &ListedSegment) -> bool {
        let start = listed.file.name.start(self.catalog.identity.segment_size);
        !is_zero(&listed.head.bytes)
            && start.is_some_and(|start| !self.catalog.is_stale(&listed.head.header(), start))
    }

    fn opened(&mut self, start: Lsn, may_stream: bool) -> Result<Option<Arc<OpenSegment>>> {
        if let Some(segment) = self.open.iter().find(|segment| segment.start == start) {
            return Ok(Some(segment.clone()));
        }
        let open = |file| self.open_file(start, file, may_stream);
        let segment = match self.find(start)?.map(open) {
            // A receiver may have dropped `.partial` from the name just after the file was found.
            Some(Err(_)) => self.find(start)?.map(open),
            other => other,
        };
        let Some(segment) = segment.transpose()? else {
            return Ok(None);
        };
        if self.open.len() == OPEN_FILES {
            self.open.pop_front();
        }
        self.open.push_back(segment.clone());
        Ok(Some(segment))
    }

    fn open_file(
        &self,
        start: Lsn,
        file: SegmentFile,
        may_stream: bool,
    ) -> Result<Arc<OpenSegment>> {
        /// So that the threads of a check do not each fill a window with a bomb at the same time.
        static UNPACKING: Mutex<()> = Mutex::new(());
        let (size, version) = (self.catalog.identity.segment_size, FileVersion::of(&file));
        let bytes = match may_stream.then(|| Stream::open(&file, size)).flatten() {
            Some(stream) => SegmentBytes::Streamed(Mutex::new(stream)),
            None => {
                let _alone = self.streams.then(|| UNPACKING.lock());
                SegmentBytes::Whole(file.open(size)?)
            }
        };
        Ok(Arc::new(OpenSegment {
            start,
            file,
            version,
            bytes,
        }))
    }
}
