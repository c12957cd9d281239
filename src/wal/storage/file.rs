//! One file of WAL, and why it is not a whole segment when it should be.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::compression::{self, Compression};
use super::name::SegmentName;
use super::range::FileRange;
use super::unpack::{Exempt, STORED, Unpacked, unsupported};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;
use crate::wal::lsn::SegmentSize;
use crate::wal::{LONG_HEADER, PageHeader, is_zero};

/// Enough for some ten thousand timelines.
const MAX_HISTORY: Size = Size::mib(1);

/// A file on disk, or a member of a tar file.
#[derive(Debug, Clone)]
pub struct StoredFile {
    /// For a member, this is the tar file's path with the member's name added.
    pub path: PathBuf,
    pub member: Option<FileRange>,
}

/// What can be learnt of a file without reading it all.
#[derive(Debug, Clone, Copy)]
pub struct FileHead {
    /// The start of the unpacked content, filled up with zeros.
    pub bytes: [u8; LONG_HEADER],
    pub length: Length,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    Plain(Size),
    /// The length is unknown until the file is unpacked.
    Compressed,
    /// The file is compressed, and ends before its first page header does.
    CutInHeader,
}

impl FileHead {
    pub fn header(&self) -> PageHeader {
        PageHeader::decode(&self.bytes)
    }

    pub fn is_compressed(&self) -> bool {
        !matches!(self.length, Length::Plain(_))
    }
}

impl StoredFile {
    pub fn at(path: PathBuf) -> Self {
        Self { path, member: None }
    }

    pub fn exists(&self) -> bool {
        self.member.is_some() || self.path.symlink_metadata().is_ok()
    }

    /// The bytes as they are stored, and how they are compressed.
    pub fn open(&self) -> io::Result<(FileRange, Option<Compression>)> {
        let bytes = match &self.member {
            Some(member) => member.clone(),
            // Opening a named pipe would block.
            None if !self.path.metadata()?.is_file() => {
                return Err(unsupported("it is not a regular file"));
            }
            None => FileRange::whole(File::open(&self.path)?),
        };
        let compression = Compression::detect(&self.path, &bytes)?;
        Ok((bytes, compression))
    }

    pub fn read_head(&self) -> io::Result<FileHead> {
        let (stored, compression) = self.open()?;
        let mut bytes = [0; LONG_HEADER];
        let Some(compression) = compression else {
            stored.read_padded(0, &mut bytes)?;
            let length = Length::Plain(stored.size()?);
            return Ok(FileHead { bytes, length });
        };
        let length = match compression.read_head(&stored, &mut bytes) {
            Ok(_) if Compression::from_magic(&bytes).is_some() => {
                return Err(unsupported("it is compressed twice; unpack it once"));
            }
            Ok(count) if count == LONG_HEADER as u64 => Length::Compressed,
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
            _ => {
                bytes.fill(0);
                Length::CutInHeader
            }
        };
        Ok(FileHead { bytes, length })
    }

    pub fn read_history(&self) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.open()
            .and_then(|(bytes, compression)| {
                compression::content(&bytes, compression)?
                    .take(MAX_HISTORY.0 + 1)
                    .read_to_end(&mut content)
            })
            .map_err(|error| unreadable(&self.path, &error))?;
        if Size::of(&content) > MAX_HISTORY {
            return Err(Failure::input(format!(
                "{self} is over {MAX_HISTORY}, so it is no history file"
            )));
        }
        Ok(content)
    }
}

impl fmt::Display for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

#[derive(Debug, Clone)]
pub struct SegmentFile {
    pub stored: StoredFile,
    pub name: SegmentName,
    /// Whether the name has `.partial` in it.
    pub partial: bool,
    /// Whether the file may end before its segment does, because it is the last or has only just appeared.
    pub may_be_short: bool,
}

impl SegmentFile {
    pub fn new(stored: StoredFile, name: SegmentName, partial: bool) -> Self {
        Self {
            stored,
            name,
            partial,
            may_be_short: partial,
        }
    }

    /// Opens the segment for reading anywhere. A compressed one is unpacked into a nameless file.
    pub fn open(&self, segment: SegmentSize) -> Result<FileRange> {
        let path = &self.stored.path;
        let (bytes, compression) = self.stored.open().or_refuse(cannot_read(path))?;
        let Some(compression) = compression else {
            return Ok(bytes);
        };
        let unpacking = cannot_unpack(path);
        let decoder = compression.decoder(&bytes);
        let decoder = decoder.map_err(|error| unreadable(path, &error))?;
        let mut unpacked = Unpacked::new(decoder.progress.clone()).or_fail(&unpacking)?;
        let whole = segment.size();
        let exempt = match whole <= STORED.slack {
            true => Exempt::All,
            false => Exempt::ValidWal,
        };
        let copied = unpacked.append(decoder.take(whole.0 + 1), exempt);
        match (copied, unpacked.size()) {
            (_, size) if size > whole => {
                Err(self.not_whole(format_args!("unpacks to more than a segment of {whole}")))
            }
            (Ok(()), size) if size < whole && !self.may_be_short => Err(self.too_short(
                format_args!("it unpacks to {} of {} bytes", size.0, whole.0),
            )),
            (Err(error), _) if error.kind() != ErrorKind::UnexpectedEof => {
                Err(unreadable(path, &error))
            }
            (Err(_), _) if !self.may_be_short => Err(self.too_short(ENDS_EARLY)),
            _ => unpacked.bytes().or_fail(unpacking),
        }
    }

    /// Refuses a file whose head shows that it cannot be this segment.
    pub fn check_length(&self, head: &FileHead, segment: SegmentSize) -> Result<()> {
        let whole = segment.size();
        let size = match head.length {
            Length::Plain(size) => size,
            Length::CutInHeader if !self.may_be_short => return Err(self.too_short(ENDS_EARLY)),
            Length::CutInHeader | Length::Compressed => return Ok(()),
        };
        let start = &head.bytes[..size.min(Size::of(&head.bytes)).as_usize()];
        // The magic number takes two bytes, so a single byte tells nothing.
        let may_be_wal = start.len() < 2 || is_zero(start) || head.header().has_usable_magic();
        if size == whole {
            Ok(())
        } else if compression::is_text(start) && !may_be_wal {
            let text = String::from_utf8_lossy(start);
            Err(self.not_whole(format_args!("is not WAL but text, which begins {text:?}")))
        } else if !may_be_wal || (start.len() == LONG_HEADER && is_foreign(head)) {
            Err(Failure::input(format_args!(
                "{self} is not WAL: its {} bytes begin with neither a page header nor a \
                 compression that walsim knows, so it is damaged or encrypted",
                size.0
            )))
        } else if size > whole {
            Err(self.not_whole(format_args!(
                "is longer than a segment of {whole}; copy it again"
            )))
        } else if self.may_be_short {
            Ok(())
        } else if size == Size::ZERO {
            Err(self.too_short("it is empty"))
        } else {
            Err(self.too_short(format_args!("it has {} of {} bytes", size.0, whole.0)))
        }
    }

    fn too_short(&self, detail: impl fmt::Display) -> Failure {
        if self.partial {
            self.not_whole(format_args!(
                "was never finished ({detail}), yet later segments follow it; restore the whole \
                 of {}",
                self.name
            ))
        } else {
            self.not_whole(format_args!(
                "is truncated: {detail}; copy it again, or add .partial to its name if it is the \
                 last"
            ))
        }
    }

    /// `complaint` goes on from the file's path.
    pub fn not_whole(&self, complaint: impl fmt::Display) -> Failure {
        Failure::invariant(format_args!("{self} {complaint}"))
    }
}

const ENDS_EARLY: &str = "its compressed data ends early";

/// Whether the first two bytes look like a magic number only by chance.
fn is_foreign(head: &FileHead) -> bool {
    !is_zero(&head.bytes) && !head.header().has_valid_flags()
}

impl fmt::Display for SegmentFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stored.fmt(f)
    }
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn cannot_unpack(path: &Path) -> String {
    format!(
        "cannot unpack {} into {}",
        path.display(),
        std::env::temp_dir().display()
    )
}

/// Tells a file that is damaged from one that the system or walsim will not read.
pub fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let name = path.display();
    match error.kind() {
        ErrorKind::UnexpectedEof => {
            Failure::invariant(format!("{name} is truncated; copy it again"))
        }
        ErrorKind::StorageFull => Failure::failed(error).within(cannot_unpack(path)),
        kind if kind == ErrorKind::Unsupported || error.raw_os_error().is_some() => {
            Failure::input(error).within(cannot_read(path))
        }
        _ => Failure::invariant(format!("{name} cannot be unpacked: {error}")),
    }
}
