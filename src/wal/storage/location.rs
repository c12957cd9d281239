//! Finds the WAL under a path that a user gives: a data directory, an archive's root, a backup or one file.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::file::{StoredFile, cannot_read};
use super::index::Entries;
use super::tar_file;
use super::warning::WalWarning;
use crate::values::failure::{Context, Failure, Result};

/// The deepest layout is pgBackRest's `archive/STANZA/18-1`.
const SEARCH_DEPTH: usize = 3;
/// Where a data directory keeps its WAL.
const DATA_DIRECTORIES: [&str; 2] = ["pg_wal", "pg_xlog"];
/// What `pg_basebackup --format tar` writes, best first. The WAL is in `base.tar` with `--wal-method fetch`.
const BACKUP_FILES: [&str; 3] = ["pg_wal.tar", "pg_xlog.tar", "base.tar"];
/// barman's archive, and the directories beside it for files that it has not accepted.
const BARMAN_ARCHIVE: &str = "wals";
const BARMAN_QUEUES: [&str; 3] = ["incoming", "streaming", "errors"];

#[derive(Debug)]
pub enum Location {
    Directory(PathBuf),
    Tar(PathBuf),
    Segment(PathBuf),
}

impl Location {
    /// Adds a warning for each directory that it leaves out although it may hold WAL.
    pub fn find(path: &Path, warnings: &mut Vec<WalWarning>) -> Result<Self> {
        let kind = fs::metadata(path).or_refuse(cannot_read(path))?;
        if kind.is_file() {
            let is_tar = tar_file::is_tar(&StoredFile::at(path.to_owned()));
            return Ok(if is_tar {
                Self::Tar(path.to_owned())
            } else {
                Self::Segment(path.to_owned())
            });
        }
        if !kind.is_dir() {
            return Err(Failure::input(format!(
                "{} is neither a file nor a directory",
                path.display()
            )));
        }
        let inner = DATA_DIRECTORIES.map(|name| path.join(name));
        if let Some(inner) = inner.into_iter().find(|inner| inner.is_dir()) {
            return Ok(Self::Directory(inner));
        }
        if Entries::read(path)
            .or_refuse(cannot_read(path))?
            .has_segments()
        {
            return Ok(Self::Directory(path.to_owned()));
        }
        if let Some(backup) = backup_file(path)? {
            return Ok(Self::Tar(backup));
        }
        Ok(Self::Directory(
            search(path, warnings)?.unwrap_or_else(|| path.to_owned()),
        ))
    }

    pub fn path(&self) -> &Path {
        let (Self::Directory(path) | Self::Tar(path) | Self::Segment(path)) = self;
        path
    }
}

/// Whether this is named like a tar file in which `pg_basebackup` puts a `pg_wal`.
pub fn is_backup_file(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    BACKUP_FILES
        .iter()
        .any(|it| name.starts_with(it.as_bytes()))
}

fn backup_file(directory: &Path) -> Result<Option<PathBuf>> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut names: Vec<_> = entries
        .or_refuse(cannot_read(directory))?
        .iter()
        .map(fs::DirEntry::file_name)
        .collect();
    names.sort();
    let found = BACKUP_FILES.iter().find_map(|stem| {
        names
            .iter()
            .find(|name| name.as_encoded_bytes().starts_with(stem.as_bytes()))
    });
    Ok(found.map(|name| directory.join(name)))
}

/// The one directory below `root` that holds segments.
fn search(root: &Path, warnings: &mut Vec<WalWarning>) -> Result<Option<PathBuf>> {
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    let walk = WalkDir::new(root)
        .min_depth(1)
        .max_depth(SEARCH_DEPTH)
        .follow_links(true);
    let mut walk = walk.sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        // A directory that cannot be read is reported below. A broken link leads to no WAL.
        let Some(path) = entry
            .ok()
            .map(|entry| entry.into_path())
            .filter(|path| path.is_dir())
        else {
            continue;
        };
        match Entries::read(&path) {
            Ok(entries) if !entries.has_segments() => continue,
            Ok(_) => found.push(path),
            Err(error) => errors.push((path, error)),
        }
        walk.skip_current_dir();
    }
    let (queues, archives): (Vec<_>, Vec<_>) = found.iter().partition(|path| {
        BARMAN_QUEUES.iter().any(|name| path.ends_with(name))
            && found.contains(&path.with_file_name(BARMAN_ARCHIVE))
    });
    match (&archives[..], errors.first()) {
        ([], None) => Ok(None),
        ([], Some((path, error))) => Err(Failure::input(error).within(cannot_read(path))),
        ([archive], _) => {
            let queues = queues
                .into_iter()
                .map(|path| (path, "barman has not archived its files".to_owned()));
            let errors = errors.iter().map(|(path, error)| (path, error.to_string()));
            warnings.extend(queues.chain(errors).map(|(path, reason)| {
                WalWarning::DirectoryLeftOut {
                    directory: path.display().to_string(),
                    reason,
                }
            }));
            Ok(Some((*archive).clone()))
        }
        ([first, second, more @ ..], _) => Err(Failure::input(format!(
            "{} holds WAL in {} places, such as {} and {}; give one of them",
            root.display(),
            more.len() + 2,
            first.display(),
            second.display()
        ))),
    }
}
