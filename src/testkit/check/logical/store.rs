//! Looks for markers in what a client has written to its directory or its standard output.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;
use walkdir::{DirEntry, WalkDir};

use super::marker::Marker;
use crate::sys;
use crate::values::failure::{Context, Result};
use crate::values::units::Size;

const BLOCK: Size = Size::mib(1);
/// Blocks overlap by this much, which is the length of the longest thing that is looked for.
const OVERLAP: usize = 256;
/// No message has this many zeros in a row, and every database file has.
const FREE_SPACE: [u8; OVERLAP] = [0; OVERLAP];
const WORDS_FOR_ROLLBACK: [&str; 6] = [
    "abort", "Abort", "ABORT", "rollback", "Rollback", "ROLLBACK",
];

/// The kernel counts up to this much as one page, so a small write after fsync can make it all look unsynced.
const LARGEST_PAGE: Size = Size::mib(2);

/// What a power cut would do to a row, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    Synced,
    Unknown,
    Unsynced { size: Size, file: String },
}

/// A file that holds markers.
#[derive(Default)]
pub struct StoredFile {
    pub path: PathBuf,
    /// Its path within the client's directory. Standard output has none.
    pub name: Option<String>,
    /// Each after its offset.
    pub markers: Vec<(u64, Marker)>,
    pub has_free_space: bool,
    pub tells_of_rollback: bool,
    was_rewritten: bool,
}

impl StoredFile {
    /// Only in a file that is appended to does a row's place say when it was written.
    pub fn is_log(&self) -> bool {
        !self.has_free_space && !self.was_rewritten
    }

    fn read(path: &Path, rollbacks: &[Vec<u8>]) -> io::Result<Self> {
        let mut found = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        let opened = File::open(path)?;
        // A client may write faster than this reads.
        let mut file = (&opened).take(opened.metadata()?.len());
        let (mut block, mut offset) = (Vec::new(), 0);
        loop {
            let seen = block.len();
            if (&mut file).take(BLOCK.bytes()).read_to_end(&mut block)? == 0 {
                return Ok(found);
            }
            let is_new = |(at, _): &(usize, Marker)| at + Marker::LENGTH > seen;
            let markers = Marker::find_all(&block).filter(is_new);
            let markers = markers.map(|(at, marker)| (offset + at as u64, marker));
            found.markers.extend(markers);
            let holds = |bytes: &[u8]| memmem::find(&block, bytes).is_some();
            found.has_free_space |= holds(&FREE_SPACE);
            found.tells_of_rollback |= !rollbacks.is_empty()
                && (rollbacks.iter().any(|message| holds(message))
                    || WORDS_FOR_ROLLBACK.iter().any(|word| holds(word.as_bytes())));
            offset += block.drain(..block.len().saturating_sub(OVERLAP)).len() as u64;
        }
    }
}

impl fmt::Display for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "its file {}", name.escape_debug()),
            None => f.write_str("its standard output"),
        }
    }
}

pub struct Store {
    directory: PathBuf,
    standard_output: PathBuf,
    /// What the last look found.
    pub files: Vec<StoredFile>,
    pub markers: HashSet<Marker>,
}

impl Store {
    pub fn new(directory: PathBuf, standard_output: PathBuf) -> Self {
        Self {
            directory,
            standard_output,
            files: Vec::new(),
            markers: HashSet::new(),
        }
    }

    /// Reads everything again. While the client runs, this may miss a file that it renames.
    ///
    /// A client that writes rows to files is judged by those alone, since it may print rows that it never
    /// stores. Markers that are `spooled` do not show that, since any client may put those aside in a file.
    pub fn look(&mut self, rollbacks: &[Vec<u8>], spooled: &HashSet<Marker>) -> Result<()> {
        let read = |path: &Path| match StoredFile::read(path, rollbacks) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(StoredFile::default()),
            read => read.or_fail(format_args!("cannot read {}", path.display())),
        };
        let mut files = Vec::new();
        for path in self.paths() {
            let name = path.strip_prefix(&self.directory).ok();
            files.push(StoredFile {
                name: name.map(|name| name.display().to_string()),
                ..read(&path)?
            });
        }
        let mut markers = files.iter().flat_map(|file| &file.markers);
        if markers.all(|(_, marker)| spooled.contains(marker)) {
            files.push(read(&self.standard_output)?);
        }
        files.retain(|file| !file.markers.is_empty());
        let before: HashMap<_, _> = self.files.iter().map(|it| (&it.path, it)).collect();
        for file in &mut files {
            file.was_rewritten = before
                .get(&file.path)
                .is_some_and(|old| old.was_rewritten || !file.markers.starts_with(&old.markers));
        }
        let markers = files.iter().flat_map(|file| &file.markers);
        self.markers = markers.map(|&(_, marker)| marker).collect();
        self.files = files;
        Ok(())
    }

    fn paths(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = WalkDir::new(&self.directory).sort_by_file_name();
        let files = entries
            .into_iter()
            .flatten()
            .filter(|it| it.file_type().is_file());
        files.map(DirEntry::into_path)
    }

    /// That of the best copy of a row. Only a row of several times [`LARGEST_PAGE`] can be seen to be unsynced.
    pub fn durability(&mut self, row: Marker) -> Result<Durability> {
        // This comes before the slow look, since a client that syncs too late is doing so right now.
        let measure = |path: PathBuf| {
            let file = File::open(&path).ok()?;
            let length = file.metadata().ok()?.len();
            Some((path, (Size(length), sys::unsynced(&file, 0..length).ok()?)))
        };
        let measured: HashMap<_, _> = self.paths().filter_map(measure).collect();
        self.look(&[], &HashSet::new())?;
        let copies = self.files.iter().filter_map(|file| {
            let &(at, _) = file.markers.iter().find(|it| it.1 == row)?;
            let &(length, size) = measured.get(&file.path)?;
            let start = sys::unsynced(&File::open(&file.path).ok()?, at..at + 1).ok()?;
            let was_all_unsynced = size + LARGEST_PAGE >= length - Size(at);
            let is_large = size > LARGEST_PAGE + LARGEST_PAGE;
            Some(if is_large && (was_all_unsynced || start > Size::ZERO) {
                let file = file.to_string();
                Durability::Unsynced { size, file }
            } else if start == Size::ZERO {
                Durability::Synced
            } else {
                Durability::Unknown
            })
        });
        Ok(copies.min().unwrap_or(Durability::Unknown))
    }

    pub fn is_standard_output(&self) -> bool {
        self.files.iter().any(|file| file.name.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_found_once_wherever_blocks_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let near = |end: usize| end - Marker::LENGTH - 1..=end + 1;
        for at in near(BLOCK.as_usize()).chain(near(BLOCK.as_usize() - OVERLAP)) {
            let text = format!("{}{}{}", "x".repeat(at), Marker::FIRST, "7".repeat(400));
            std::fs::write(&file, text).unwrap();
            let found = StoredFile::read(file.path(), &[]).unwrap();
            assert_eq!(found.markers, [(at as u64, Marker::FIRST)]);
        }
    }
}
