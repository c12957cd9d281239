//! A trial's place in `TMPDIR`, which goes away however walsim ends.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::backends::postgres::{Account, Scratch, ScratchLocation};
use crate::sys;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;

/// A client that could not write a segment may delete it, so a full disk can look this empty.
const LEAST_FREE: Size = Size::mib(32);

pub struct TrialDirectory {
    scratch: Scratch,
    parent: PathBuf,
    /// `WALSIM_DIR`.
    pub of_client: PathBuf,
    least_free: Cell<Size>,
}

impl TrialDirectory {
    pub fn create() -> Result<Self> {
        let parent = std::env::temp_dir();
        let location = ScratchLocation {
            free: free_space(&parent),
            parent: parent.clone(),
        };
        let scratch = Scratch::create(&location, &Account::CALLER)?;
        Ok(Self {
            of_client: scratch.make_directory("client")?,
            least_free: Cell::new(location.free),
            scratch,
            parent,
        })
    }

    /// Where a copy of the client's standard output may be kept.
    pub fn standard_output(&self) -> PathBuf {
        self.scratch.path("stdout")
    }

    /// Call this often, since other trials give their space back when they end.
    pub fn watch_room(&self) {
        let free = free_space(&self.parent);
        self.least_free.set(free.min(self.least_free.get()));
    }

    /// Fails if a lack of space may be why the client failed.
    pub fn check_it_had_room(&self) -> Result<()> {
        self.watch_room();
        match self.least_free.get() {
            free if free < LEAST_FREE => Err(Failure::failed(format_args!(
                "{} ran out of room ({free} were free), so the client cannot be judged; set \
                 TMPDIR to a directory with 500MiB free, or lower --jobs",
                self.parent.display()
            ))),
            _ => Ok(()),
        }
    }

    /// Tries it on a file of its own: that must show as unsynced before fsync, and not after.
    pub fn shows_what_is_synced(&self) -> Result<bool> {
        let probe = || -> io::Result<bool> {
            let mut file = File::create(self.scratch.path("probe"))?;
            let mut shows = || -> io::Result<bool> {
                file.write_all(b"probe")?;
                let before = sys::unsynced(&file, 0..1).ok();
                file.sync_data()?;
                let after = sys::unsynced(&file, 0..1).ok();
                Ok(before > after && after == Some(Size::ZERO))
            };
            // Another program may sync the whole file system at the wrong moment.
            Ok(shows()? || shows()?)
        };
        probe().or_fail(format_args!("cannot write in {}", self.parent.display()))
    }

    /// Moves what the client stored to where it is not cleaned up.
    pub fn keep(&self, trial: &str) -> Result<PathBuf> {
        let keep = || -> io::Result<PathBuf> {
            let kept = tempfile::Builder::new()
                .prefix(&format!("walsim-{trial}-"))
                .tempdir_in(&self.parent)?
                .keep();
            if self.of_client.exists() {
                std::fs::rename(&self.of_client, &kept)?;
            }
            if self.standard_output().exists() {
                std::fs::rename(self.standard_output(), kept.join("walsim-stdout"))?;
            }
            Ok(kept)
        };
        keep().or_fail("cannot keep the client's directory")
    }
}

/// Why `power-cut` is skipped where [`TrialDirectory::shows_what_is_synced`] says no.
pub const HIDES_WHAT_IS_SYNCED: &str = "nothing here shows what is synced; that needs Linux 6.5, \
                                        and a TMPDIR on a disk, not on tmpfs or overlayfs";

/// A file system that has no inode left has no room either.
#[allow(
    clippy::useless_conversion,
    reason = "the types differ between systems"
)]
fn free_space(directory: &Path) -> Size {
    match nix::sys::statvfs::statvfs(directory) {
        Ok(space) if space.files() > 0 && space.files_available() == 0 => Size::ZERO,
        Ok(space) if space.blocks() > 0 => Size(
            u64::from(space.blocks_available()).saturating_mul(u64::from(space.fragment_size())),
        ),
        _ => Size(u64::MAX),
    }
}
