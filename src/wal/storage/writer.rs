//! Stores WAL so that a crash at any moment loses nothing that was synced.
//!
//! A segment is `NAME.partial`, at full size, until all of it is on disk; only then is it renamed.
//! A restart writes over that file from its start and never truncates it, so synced bytes are only
//! ever replaced by themselves.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::listing::{ListedSegment, Listing};
use super::name::{PARTIAL, SegmentName, history_name};
use crate::sys::{IfExists, write_whole};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;
use crate::wal::History;
use crate::wal::lsn::{Lsn, SegmentSize, Timeline};

/// Who may read stored WAL. The umask may narrow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Owner,
    /// As with `pg_receivewal`, this is for a server whose own data directory lets its group read.
    Group,
    /// Only for WAL that is known to be synthetic.
    Anyone,
}

impl Readers {
    fn directory_mode(self) -> u32 {
        match self {
            Self::Owner => 0o700,
            Self::Group => 0o750,
            Self::Anyone => 0o777,
        }
    }

    fn file_mode(self) -> u32 {
        self.directory_mode() & 0o666
    }

    /// Shuts all others out of a file that was made with a wider mode.
    fn restrict(self, file: &File) -> io::Result<()> {
        match file.metadata()?.permissions().mode() & 0o777 {
            mode if mode & !self.file_mode() == 0 => Ok(()),
            mode => file.set_permissions(Permissions::from_mode(mode & self.file_mode())),
        }
    }
}

#[derive(Debug)]
pub struct SegmentWriter {
    path: PathBuf,
    /// Holds the lock that keeps other writers out, and syncs the names.
    directory: File,
    segment_size: SegmentSize,
    readers: Readers,
    resume_point: Option<ResumePoint>,
    current: Option<PartialSegment>,
    /// The first error. After a failed fsync the kernel may drop the data and let the next one succeed.
    broken: Option<Failure>,
}

/// The start of the unfinished segment, or of the next one. A later timeline counts as further on, since its
/// parent may have run on beyond the switch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResumePoint {
    pub timeline: Timeline,
    pub start: Lsn,
}

#[derive(Debug)]
struct PartialSegment {
    name: SegmentName,
    path: PathBuf,
    file: File,
    /// How far the file is filled without a hole.
    filled: Size,
    name_is_synced: bool,
}

impl Drop for SegmentWriter {
    /// A child that another thread has just forked shares the descriptor, so closing it may not unlock it.
    fn drop(&mut self) {
        let _ = self.directory.unlock();
    }
}

impl SegmentWriter {
    pub fn open(
        path: &Path,
        system_id: u64,
        segment_size: SegmentSize,
        readers: Readers,
    ) -> Result<Self> {
        let cannot = format!("cannot store WAL in {}", path.display());
        let directory = create_durably(path, readers).or_refuse(&cannot)?;
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Failure::input("another walsim is writing there").within(cannot));
            }
            other => other.or_fail(&cannot)?,
        }
        // A writer that was killed may have renamed a segment without syncing the name.
        directory.sync_all().or_fail(&cannot)?;
        let listing = Listing::for_writer(path)?;
        refuse_other_wal(&listing, system_id, segment_size)
            .map_err(|failure| failure.within(cannot))?;
        let resume_point = find_resume_point(&listing, segment_size)?;
        Ok(Self {
            path: path.to_owned(),
            directory,
            segment_size,
            readers,
            resume_point,
            current: None,
            broken: None,
        })
    }

    /// `None` if there is no WAL yet.
    pub fn resume_point(&self) -> Option<ResumePoint> {
        self.resume_point
    }

    /// Whether the last write went to a `.partial` file, and not to a finished segment.
    pub fn has_partial_segment(&self) -> bool {
        self.current.is_some()
    }

    /// Writes within one segment. The bytes before `start` in it must have been written already,
    /// on this timeline or on the one written last.
    pub fn write(&mut self, timeline: Timeline, start: Lsn, bytes: &[u8]) -> Result<()> {
        self.unless_broken(|writer| writer.try_write(timeline, start, bytes))
    }

    /// Makes all that was written durable, and gives a finished segment its final name.
    pub fn sync(&mut self) -> Result<()> {
        self.unless_broken(Self::try_sync)
    }

    pub fn write_history(&mut self, timeline: Timeline, content: &[u8]) -> Result<()> {
        let path = self.path.join(history_name(timeline));
        // Two standbys that are promoted without a shared archive choose the same number.
        if let Ok(Ok(stored)) = fs::read(&path).map(|file| History::parse(timeline, &file))
            && History::parse(timeline, content).is_ok_and(|new| new != stored)
        {
            return Err(Failure::failed(format_args!(
                "this server's timeline {timeline} branches off elsewhere than {} says; two \
                 servers were promoted to the same timeline, so use another directory",
                path.display()
            )));
        }
        write_whole(&path, content, IfExists::Replace)
            .and_then(|()| self.readers.restrict(&File::open(&path)?))
            .or_fail(format_args!("cannot write {}", path.display()))
    }

    fn unless_broken(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.broken.is_none() {
            self.broken = step(self).err();
        }
        self.broken.clone().map_or(Ok(()), Err)
    }

    fn try_write(&mut self, timeline: Timeline, start: Lsn, bytes: &[u8]) -> Result<()> {
        let (name, offset) = (
            SegmentName::new(timeline, start, self.segment_size),
            start.segment_offset(self.segment_size),
        );
        let end = offset + Size::of(bytes);
        if self
            .current
            .as_ref()
            .is_some_and(|current| current.name != name)
        {
            self.try_sync()?;
        }
        let segment = match self.current.take() {
            Some(current) if current.name == name => current,
            _ if self.path.join(name.to_string()).exists() => {
                return self.compare(name, offset, bytes);
            }
            previous => self.begin(name, offset, previous)?,
        };
        let segment = self.current.insert(segment);
        let cannot = format_args!("cannot write {}", segment.path.display());
        if offset > segment.filled || end > self.segment_size.size() {
            return Err(
                Failure::failed(format!("WAL from {start} does not follow what is there"))
                    .within(cannot),
            );
        }
        segment.file.write_all_at(bytes, offset.0).or_fail(cannot)?;
        segment.filled = segment.filled.max(end);
        self.resume_point = self.resume_point.max(Some(ResumePoint {
            timeline,
            start: start.segment_start(self.segment_size),
        }));
        Ok(())
    }

    /// Opens a segment's file. After a timeline switch in the middle of a segment, the new file starts as a
    /// copy of `previous` up to `offset`.
    fn begin(
        &self,
        name: SegmentName,
        offset: Size,
        previous: Option<PartialSegment>,
    ) -> Result<PartialSegment> {
        let path = self.path.join(format!("{name}{PARTIAL}"));
        let cannot = format!("cannot write {}", path.display());
        let same_place = |other: &PartialSegment| {
            other.name.start(self.segment_size) == name.start(self.segment_size)
        };
        let parent = previous.filter(|previous| same_place(previous) && previous.filled >= offset);
        if offset > Size::ZERO && parent.is_none() && !path.exists() {
            return Err(
                Failure::input("the stream must begin at the start of a segment").within(cannot),
            );
        }
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(self.readers.file_mode())
            .open(&path)
            .or_fail(&cannot)?;
        self.readers.restrict(&file).or_fail(&cannot)?;
        // pg_receivewal resumes only a file of full size.
        file.set_len(self.segment_size.size().0).or_fail(&cannot)?;
        if let Some(parent) = parent {
            File::open(parent.path)
                .and_then(|from| io::copy(&mut from.take(offset.0), &mut &file))
                .or_fail(cannot)?;
        }
        Ok(PartialSegment {
            name,
            path,
            file,
            filled: offset,
            name_is_synced: false,
        })
    }

    /// A finished segment is never written again, so WAL that comes for it must equal what it holds.
    fn compare(&self, name: SegmentName, offset: Size, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name.to_string());
        let cannot = format!("cannot write {}", path.display());
        let file = File::open(&path).or_fail(&cannot)?;
        let mut stored = vec![0; bytes.len().min(1 << 16)];
        for (part, at) in bytes.chunks(1 << 16).zip((offset.0..).step_by(1 << 16)) {
            file.read_exact_at(&mut stored[..part.len()], at)
                .or_fail(&cannot)?;
            if stored[..part.len()] != *part {
                return Err(
                    Failure::input("it already holds other WAL; use another directory")
                        .within(cannot),
                );
            }
        }
        // Whoever put it there may not have synced it.
        file.sync_data().or_fail(cannot)
    }

    fn try_sync(&mut self) -> Result<()> {
        let Some(segment) = &mut self.current else {
            return Ok(());
        };
        let cannot = format!("cannot fsync {}", segment.path.display());
        segment.file.sync_data().or_fail(&cannot)?;
        if segment.filled == self.segment_size.size() {
            let name = segment.name;
            fs::rename(&segment.path, self.path.join(name.to_string()))
                .or_fail(format_args!("cannot rename {}", segment.path.display()))?;
            self.directory.sync_all().or_fail(cannot)?;
            let next = name
                .start(self.segment_size)
                .map(|start| start + self.segment_size.size());
            self.resume_point = self.resume_point.max(next.map(|start| ResumePoint {
                timeline: name.timeline,
                start,
            }));
            self.current = None;
        } else if !segment.name_is_synced {
            self.directory.sync_all().or_fail(cannot)?;
            segment.name_is_synced = true;
        }
        Ok(())
    }
}

/// Opens a directory, after making it and any parents that it lacks.
fn create_durably(path: &Path, readers: Readers) -> io::Result<File> {
    if !path.exists() {
        let parent = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        let parent = parent.map_or_else(|| File::open("."), |it| create_durably(it, readers))?;
        DirBuilder::new()
            .recursive(true)
            .mode(readers.directory_mode())
            .create(path)?;
        parent.sync_all()?;
    }
    // The dot makes opening a plain file fail.
    File::open(path.join("."))
}

fn refuse_other_wal(listing: &Listing, system_id: u64, segment_size: SegmentSize) -> Result<()> {
    for (file, found) in listing.identities() {
        let difference = if found.system_id != system_id {
            format!(
                "is from another cluster (system identifier {}, not {system_id})",
                found.system_id
            )
        } else if found.segment_size != segment_size {
            format!(
                "is a segment of {}, not {}",
                found.segment_size.size(),
                segment_size.size()
            )
        } else {
            continue;
        };
        return Err(Failure::input(format!(
            "{file} {difference}; use another directory"
        )));
    }
    Ok(())
}

fn find_resume_point(listing: &Listing, segment_size: SegmentSize) -> Result<Option<ResumePoint>> {
    let mut newest = None;
    for ListedSegment { file, head } in &listing.segments {
        file.check_length(head, segment_size)?;
        let finished = if file.partial {
            Size::ZERO
        } else {
            segment_size.size()
        };
        newest = newest.max(file.name.start(segment_size).map(|start| ResumePoint {
            timeline: file.name.timeline,
            start: start + finished,
        }));
    }
    Ok(newest)
}

#[cfg(test)]
mod tests {
    /// These need /dev/full.
    #[cfg(target_os = "linux")]
    mod bad_disk {
        use super::super::*;

        /// A writer with one byte left to write in its segment.
        fn nearly_done(directory: &Path) -> (SegmentWriter, Lsn) {
            let size = SegmentSize::new(Size::mib(1)).unwrap();
            let mut writer = SegmentWriter::open(directory, 1, size, Readers::Owner).unwrap();
            writer
                .write(Timeline::FIRST, Lsn(0), &vec![0; (1 << 20) - 1])
                .unwrap();
            (writer, Lsn((1 << 20) - 1))
        }

        /// Runs `step` on a device that has no room and cannot be synced.
        fn on_bad_disk(
            writer: &mut SegmentWriter,
            step: impl FnOnce(&mut SegmentWriter) -> Result<()>,
        ) -> String {
            let bad = OpenOptions::new().write(true).open("/dev/full").unwrap();
            let good = std::mem::replace(&mut writer.current.as_mut().unwrap().file, bad);
            let failure = step(writer).unwrap_err();
            writer.current.as_mut().unwrap().file = good;
            assert_eq!(
                writer.sync(),
                Err(failure.clone()),
                "a later fsync must not hide the failure"
            );
            assert!(writer.current.as_ref().unwrap().path.exists());
            failure.message
        }

        #[test]
        fn a_full_disk_stops_the_writer_for_good() {
            let directory = tempfile::tempdir().unwrap();
            let (mut writer, at) = nearly_done(directory.path());
            let message = on_bad_disk(&mut writer, |writer| {
                writer.write(Timeline::FIRST, at, &[0])
            });
            assert!(message.contains(".partial: No space left"), "{message}");
        }

        #[test]
        fn a_failed_fsync_is_never_retried() {
            let directory = tempfile::tempdir().unwrap();
            let (mut writer, at) = nearly_done(directory.path());
            writer.write(Timeline::FIRST, at, &[0]).unwrap();
            assert!(on_bad_disk(&mut writer, SegmentWriter::sync).starts_with("cannot fsync"));
        }
    }

    #[test]
    fn another_history_of_the_same_timeline_is_refused() {
        use super::{Readers, SegmentSize, SegmentWriter, Timeline};
        let directory = tempfile::tempdir().unwrap();
        let mut writer =
            SegmentWriter::open(directory.path(), 1, SegmentSize::DEFAULT, Readers::Owner).unwrap();
        let mut write = |content: &str| writer.write_history(Timeline(2), content.as_bytes());
        write("1\t0/100\tone reason").unwrap();
        write("1\t0/100\tanother reason").unwrap();
        assert!(write("1\t0/200").unwrap_err().message.contains("elsewhere"));
    }
}
