//! The WAL in a tar file, such as `pg_basebackup`'s `pg_wal.tar`.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use super::archive_status::{STATUS_DIRECTORY, StatusFile};
use super::backups::BackupHistory;
use super::compression::{self, Compression};
use super::file::{StoredFile, unreadable};
use super::index::{NamedFile, sort_by_name};
use super::range::FileRange;
use super::unpack::{Exempt, Unpacked, unsupported};
use crate::values::failure::Result;
use crate::values::units::Size;
use crate::wal::is_zero;

const BLOCK: usize = 512;
const MAGIC: &[u8] = b"ustar";
const MAGIC_OFFSET: usize = 257;
/// For one member's long name, pax records and sparse map, which the tar crate holds in memory.
const MAX_HEADERS: Size = Size::mib(1);
/// For the names that are kept, which are those of WAL files.
const MAX_NAME: usize = 1024;
/// The largest segment, and what a compression may add to it.
const MAX_WAL_MEMBER: Size = Size::mib(1024 + 16);
/// A WAL file below this size has no ratio to keep, yet takes memory: its path, and about this much more.
const SMALL_MEMBER: Size = Size::mib(1);
const MEMBER_MEMORY: Size = Size(512);
const MAX_SMALL_MEMBERS: Size = Size::mib(24);

#[derive(Debug, Default)]
pub struct Members {
    /// Those that are named like WAL files, in order of name.
    pub files: Vec<NamedFile>,
    pub has_status_directory: bool,
    pub status_files: Vec<StatusFile>,
    pub backups: Vec<BackupHistory>,
}

pub fn is_tar(file: &StoredFile) -> bool {
    let mut start = [0; MAGIC_OFFSET + MAGIC.len()];
    let read = file.open().and_then(|(bytes, compression)| {
        compression::content(&bytes, compression)?.read_exact(&mut start)
    });
    read.is_ok() && start.ends_with(MAGIC)
}

pub fn members(path: &Path) -> Result<Members> {
    let listed = StoredFile::at(path.to_owned())
        .open()
        .and_then(|(bytes, compression)| match compression {
            None => in_place(path, &bytes),
            Some(compression) => unpacked(path, &bytes, compression),
        });
    let mut members = listed.map_err(|error| unreadable(path, &error))?;
    sort_by_name(&mut members.files);
    Ok(members)
}

fn in_place(path: &Path, bytes: &FileRange) -> io::Result<Members> {
    let (left, length) = (Cell::new(MAX_HEADERS), bytes.size()?);
    let mut archive = tar::Archive::new(Limited {
        inner: File::open(path)?,
        left: &left,
    });
    let mut members = Members::default();
    let listed = archive.entries_with_seek()?.try_for_each(|entry| {
        let mut entry = entry?;
        let (start, size) = (entry.raw_file_position(), stored_size(&entry)?);
        if Size(start) + size > length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        left.set(MAX_HEADERS);
        members.note(path, &mut entry, bytes.part(start, size))?;
        Ok(())
    });
    check_end(listed, archive.into_inner().inner)?;
    Ok(members)
}

/// A compressed tar file cannot be read at an offset, so its WAL is copied into one nameless file.
fn unpacked(path: &Path, bytes: &FileRange, compression: Compression) -> io::Result<Members> {
    let (left, decoder) = (Cell::new(MAX_HEADERS), compression.decoder(bytes)?);
    let copy = RefCell::new(Unpacked::new(decoder.progress.clone())?);
    let mut archive = tar::Archive::new(Limited {
        inner: PassingOver {
            inner: decoder,
            copy: &copy,
        },
        left: &left,
    });
    let (mut members, mut memory) = (Members::default(), Size::ZERO);
    let whole_copy = copy.borrow().bytes()?;
    let listed = archive.entries()?.try_for_each(|entry| {
        let (mut entry, mut copy) = (entry?, copy.borrow_mut());
        let (start, size) = (copy.size(), stored_size(&entry)?);
        left.set(size + MAX_HEADERS);
        if !members.note(path, &mut entry, whole_copy.part(start.0, size))? {
            return Ok(());
        }
        if size < SMALL_MEMBER {
            memory += MEMBER_MEMORY + Size::of(&entry.path_bytes());
        }
        if memory > MAX_SMALL_MEMBERS {
            return Err(unsupported(format!(
                "it holds over {} small files with the names of WAL files; unpack it with tar",
                members.files.len() + members.backups.len() - 1
            )));
        }
        copy.append(&mut entry, Exempt::ValidWal)?;
        if copy.size() < start + size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    });
    check_end(listed, archive.into_inner().inner)?;
    Ok(members)
}

/// Holds the headers and the other members of a compressed tar file to the limits of `copy`.
struct PassingOver<'a, R> {
    inner: R,
    copy: &'a RefCell<Unpacked>,
}

impl<R: Read> Read for PassingOver<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(out)?;
        // It is borrowed while it appends a WAL file, whose bytes it counts by itself.
        if let Ok(mut copy) = self.copy.try_borrow_mut() {
            copy.pass_over(Size(count as u64))?;
        }
        Ok(count)
    }
}

/// The size of a sparse member counts its holes, which take no room in the tar file.
fn stored_size<R: Read>(entry: &tar::Entry<R>) -> io::Result<Size> {
    match entry.header().entry_type().is_gnu_sparse() {
        true => entry.header().entry_size().map(Size),
        false => Ok(Size(entry.size())),
    }
}

/// The list of members stops at the first blank block or at the file's end, but a whole tar file ends with two
/// blank blocks and nothing else. Reading `rest` to its end also makes a decoder compare its checksum.
fn check_end(listed: io::Result<()>, mut rest: impl Read) -> io::Result<()> {
    let mut block = [0; BLOCK];
    if let Err(error) = listed {
        // The tar crate gives no kind to the error for a file that ends inside a header.
        let is_cut = error.kind() == ErrorKind::Other && matches!(rest.read(&mut block), Ok(0));
        return Err(if is_cut {
            ErrorKind::UnexpectedEof.into()
        } else {
            error
        });
    }
    rest.read_exact(&mut block)?;
    while is_zero(&block) {
        if rest.read(&mut block)? == 0 {
            return Ok(());
        }
    }
    Err(io::Error::other(
        "data follows a blank header, so it is damaged or is several tar files joined; copy it \
         again",
    ))
}

impl Members {
    /// Returns whether the entry is a WAL file. If so, it is to be read from `bytes`.
    fn note<R: Read>(
        &mut self,
        tar: &Path,
        entry: &mut tar::Entry<R>,
        bytes: FileRange,
    ) -> io::Result<bool> {
        let name = entry.path()?.into_owned();
        self.has_status_directory |= name.iter().any(|part| part == STATUS_DIRECTORY);
        if name
            .parent()
            .is_some_and(|it| it.ends_with(STATUS_DIRECTORY))
        {
            self.status_files.extend(StatusFile::of(&name));
            return Ok(false);
        }
        let stored = StoredFile {
            path: tar.join(name.strip_prefix("/").unwrap_or(&name)),
            member: Some(bytes),
        };
        let (backup, file) = (BackupHistory::of(&stored), NamedFile::of(stored));
        if backup.is_none() && file.is_none() {
            return Ok(false);
        }
        if name.as_os_str().len() > MAX_NAME {
            return Err(unsupported(format!(
                "a member's name is over {MAX_NAME} bytes long; unpack it with tar"
            )));
        }
        let name = name.display();
        if !entry.header().entry_type().is_file() || is_pax_sparse(entry)? {
            return Err(unsupported(format!(
                "its member {name} is a link or a sparse file; unpack it with tar"
            )));
        }
        if Size(entry.size()) > MAX_WAL_MEMBER {
            return Err(unsupported(format!(
                "its member {name} claims {}, which is more than any segment has",
                Size(entry.size())
            )));
        }
        self.files.extend(file);
        self.backups.extend(backup);
        Ok(true)
    }
}

/// The pax format stores a sparse file as a regular one, without its holes.
fn is_pax_sparse<R: Read>(entry: &mut tar::Entry<R>) -> io::Result<bool> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")))
}

/// Fails once `left` is used up, which the reader of the members fills again for each.
struct Limited<'a, R> {
    inner: R,
    left: &'a Cell<Size>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let left = self.left.get();
        if left == Size::ZERO {
            return Err(unsupported(format!(
                "the headers of one member take over {MAX_HEADERS}"
            )));
        }
        let wanted = left.min(Size::of(out)).as_usize();
        let count = self.inner.read(&mut out[..wanted])?;
        self.left.set(left - Size(count as u64));
        Ok(count)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
