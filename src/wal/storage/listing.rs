//! The WAL files at a location, each with its first page header.

use std::collections::BTreeMap;
use std::path::Path;

use super::cores::on_every_core;
use super::file::{self, FileHead, Length, SegmentFile, StoredFile};
use super::index::{Entries, NamedFile};
use super::name::{FileName, SegmentName, Suffix};
use crate::values::failure::{Context, Failure, Result};
use crate::wal::Identity;
use crate::wal::lsn::Timeline;

#[derive(Debug, Clone)]
pub struct ListedSegment {
    pub file: SegmentFile,
    pub head: FileHead,
}

impl ListedSegment {
    fn read(file: &SegmentFile) -> Result<Option<Self>> {
        match file.stored.read_head() {
            Ok(head) => Ok(Some(Self {
                file: file.clone(),
                head,
            })),
            // A running server or receiver has just renamed or removed it.
            Err(_) if !file.stored.exists() => Ok(None),
            Err(error) => Err(file::unreadable(&file.stored.path, &error)),
        }
    }
}

#[derive(Debug, Default)]
pub struct Listing {
    /// In order of name. A segment may have several files.
    pub segments: Vec<ListedSegment>,
    pub histories: BTreeMap<Timeline, StoredFile>,
    /// Files with a segment's name that are passed over because of their suffix.
    pub left_out: Vec<StoredFile>,
}

impl Listing {
    /// The files that a receiver would resume from: those with a known suffix, in this directory itself.
    pub fn for_writer(directory: &Path) -> Result<Self> {
        let mut files = Entries::read(directory)
            .or_refuse(file::cannot_read(directory))?
            .files;
        files.retain(|file| file.suffix == Suffix::Known);
        Self::of_files(&files)
    }

    /// `files` must be in order of name. One with an unknown suffix is read only if its segment has no other.
    pub fn of_files(files: &[NamedFile]) -> Result<Self> {
        let (mut listing, mut segments) = (Self::default(), Vec::new());
        for namesakes in files.chunk_by(|a, b| a.name.is_same_wal(b.name)) {
            let has_known = namesakes.iter().any(|file| file.suffix == Suffix::Known);
            for file in namesakes {
                match (file.suffix, has_known) {
                    (Suffix::Known, _) | (Suffix::Unknown, false) => match file.name {
                        FileName::History(timeline) => {
                            let stored = file.stored.clone();
                            listing.histories.entry(timeline).or_insert(stored);
                        }
                        FileName::Segment { name, partial } => {
                            segments.push(SegmentFile::new(file.stored.clone(), name, partial));
                        }
                    },
                    // An archiver has left this behind, and then succeeded.
                    (Suffix::Temporary, true) => {}
                    _ => listing.left_out.push(file.stored.clone()),
                }
            }
        }
        // The first page of a bzip2 file costs a whole block.
        let read = |_: &mut (), index: usize| ListedSegment::read(&segments[index]);
        for listed in on_every_core(segments.len(), &(), read) {
            listing.segments.extend(listed?);
        }
        Ok(listing)
    }

    /// A file that was asked for by itself may have any name.
    pub fn of_one_segment(path: &Path) -> Result<Self> {
        let stored = StoredFile::at(path.to_owned());
        let head = stored
            .read_head()
            .map_err(|error| file::unreadable(path, &error))?;
        let (header, named) = (head.header(), NamedFile::of(stored.clone()));
        let file = match (named.map(|file| file.name), header.identity()) {
            (Some(FileName::Segment { name, partial }), _) => {
                SegmentFile::new(stored, name, partial)
            }
            (_, Some(identity)) => {
                let name = SegmentName::new(header.timeline, header.address, identity.segment_size);
                SegmentFile::new(
                    stored,
                    name,
                    path.extension().is_some_and(|it| it == "partial"),
                )
            }
            _ if head.length == Length::CutInHeader => {
                return Err(file::unreadable(
                    path,
                    &std::io::ErrorKind::UnexpectedEof.into(),
                ));
            }
            _ => return Err(Failure::input(format!("{stored} is not a WAL segment"))),
        };
        Ok(Self {
            segments: vec![ListedSegment { file, head }],
            ..Self::default()
        })
    }

    /// Each file whose first page names a cluster.
    pub fn identities(&self) -> impl Iterator<Item = (&SegmentFile, Identity)> {
        let segments = self.segments.iter();
        segments.filter_map(|listed| Some((&listed.file, listed.head.header().identity()?)))
    }
}
