//! How far the WAL in a `pg_wal` must go. Its own files cannot tell, as blank ones are normal there.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::values::units::{Size, Spelling};
use crate::wal::field;
use crate::wal::lsn::Lsn;
use crate::wal::record::HEADER;

/// Where `ControlFileData` has `checkPoint`, in every version. It begins with the system identifier.
const CHECKPOINT_OFFSET: usize = 32;
const MANIFEST: &str = "backup_manifest";
/// A manifest lists the WAL that it needs after all its files.
const MANIFEST_TAIL: Size = Size::kib(64);

/// A file beside the WAL that was written after the WAL had reached some position.
#[derive(Debug, Clone)]
pub struct Witness {
    pub file: PathBuf,
    pub reached: Lsn,
    /// The cluster that it speaks of, if it says.
    pub system_id: Option<u64>,
}

impl Witness {
    /// Call this before the WAL is read, since a running server moves on.
    pub fn of_data_directory(directory: &Path) -> Option<Self> {
        if directory.join("backup_label").exists() {
            return Self::of_backup(directory);
        }
        let (file, mut start) = (
            directory.join("global/pg_control"),
            [0; CHECKPOINT_OFFSET + size_of::<u64>()],
        );
        open_regular(&file)?.read_exact(&mut start).ok()?;
        let checkpoint = Lsn(u64::from_ne_bytes(field(&start, CHECKPOINT_OFFSET)));
        Some(Self {
            file,
            reached: checkpoint + Size(HEADER as u64),
            system_id: Some(u64::from_ne_bytes(field(&start, 0))),
        })
    }

    pub fn is_of_backup(&self) -> bool {
        self.file.ends_with(MANIFEST)
    }

    pub fn of_backup(directory: &Path) -> Option<Self> {
        let file = directory.join(MANIFEST);
        let mut manifest = open_regular(&file)?;
        let start = Size(manifest.metadata().ok()?.len()) - MANIFEST_TAIL;
        manifest.seek(SeekFrom::Start(start.0)).ok()?;
        let mut bytes = Vec::new();
        manifest.read_to_end(&mut bytes).ok()?;
        let tail = String::from_utf8_lossy(&bytes);
        let ends = tail.split("\"End-LSN\": \"").skip(1);
        let ends = ends.filter_map(|rest| Lsn::parse(rest.split('"').next()?).ok());
        Some(Self {
            file,
            reached: ends.max()?,
            system_id: None,
        })
    }
}

/// Opening a named pipe would block.
fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}
