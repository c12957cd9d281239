//! The directory that the servers live in, which goes away however walsim ends.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::statvfs::statvfs;
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use super::installation::Account;
use crate::sys::{self, Mount};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::Size;

/// This script removes the directory once its input ends, which is when walsim's last process has gone.
/// It tries several times, because a dying server may still be making files.
const CLEAN_UP_SCRIPT: &str = r#"trap '' HUP INT TERM; read -r _; for try in 1 2 3 4 5; do rm -rf -- "$1" && break; sleep 1; done"#;
/// A socket's path has at most 107 bytes.
const LONGEST_PARENT: usize = 56;
const LEAST_FREE: Size = Size::mib(64);

/// A directory to make the scratch directory in.
#[derive(Debug, Clone)]
pub struct ScratchLocation {
    pub parent: PathBuf,
    pub free: Size,
}

impl ScratchLocation {
    /// The first location with `needed` bytes free: memory if it may be, else a disk.
    pub fn find(needed: Size, must_be_disk: bool) -> Result<Self> {
        let parents = ["/dev/shm".into(), std::env::temp_dir(), "/var/tmp".into()];
        Self::first_of(&parents, needed, must_be_disk)
    }

    /// Nobody can tell how far a workload's tables will grow, so a user who has set `TMPDIR` gets that place.
    pub fn find_for_tables(needed: Size, must_be_disk: bool) -> Result<Self> {
        match std::env::var_os("TMPDIR").filter(|chosen| !chosen.is_empty()) {
            Some(chosen) => Self::first_of(&[chosen.into()], needed, must_be_disk),
            None => Self::find(needed, must_be_disk),
        }
    }

    fn first_of(parents: &[PathBuf], needed: Size, must_be_disk: bool) -> Result<Self> {
        let mut reasons = Vec::new();
        for parent in parents.iter().cloned() {
            match free_space(&parent, must_be_disk) {
                Ok(free) if free >= needed => return Ok(Self { parent, free }),
                Ok(free) => reasons.push(format!(
                    "{} has {:.0}MiB free",
                    parent.display(),
                    free.as_mib()
                )),
                Err(reason) => reasons.push(format!("{} {reason}", parent.display())),
            }
        }
        Err(Failure::failed(format_args!(
            "real servers need {:.0}MiB of space, but {}; set TMPDIR to another directory",
            needed.as_mib(),
            reasons.join(", ")
        )))
    }
}

fn free_space(parent: &Path, must_be_disk: bool) -> Result<Size, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte);
    let path = parent
        .to_str()
        .filter(|path| path.len() <= LONGEST_PARENT && path.bytes().all(is_plain));
    if path.is_none() || parent.is_relative() {
        return Err("is not a short, plain, absolute path");
    }
    nix::unistd::access(parent, nix::unistd::AccessFlags::W_OK).map_err(|_| "cannot be written")?;
    let space = statvfs(parent).map_err(|_| "cannot be measured")?;
    #[allow(
        clippy::useless_conversion,
        reason = "the types differ between systems"
    )]
    let free =
        Size(u64::from(space.blocks_available()).saturating_mul(u64::from(space.fragment_size())));
    match Mount::of(parent) {
        Mount { no_exec: true, .. } => Err("is mounted noexec"),
        Mount {
            in_memory: true, ..
        } if must_be_disk => Err("is in memory, where no fsync is real"),
        Mount {
            in_memory: true, ..
        } => Ok(sys::available_memory().map_or(free, |memory| free.min(memory))),
        Mount { .. } => Ok(free),
    }
}

/// A temporary directory. Its entries belong to the servers' account, and nobody else can open them. The directory itself stays
/// with the caller, so that the account cannot swap an entry for a link that root would follow.
pub struct Scratch {
    directory: TempDir,
    account: Account,
    /// It is dropped after the directory. That closes its input, and so starts the clean-up.
    _cleaner: Child,
}

impl Scratch {
    /// Call before entering a PID namespace: the process that cleans up has to outlive it.
    pub fn create(location: &ScratchLocation, account: &Account) -> Result<Self> {
        let mode = if account.is_another_user() {
            0o711
        } else {
            0o700
        };
        let what = format!("cannot make a directory in {}", location.parent.display());
        let directory = tempfile::Builder::new()
            .prefix("walsim-")
            .tempdir_in(&location.parent)
            .or_fail(&what)?;
        fs::set_permissions(directory.path(), Permissions::from_mode(mode)).or_fail(&what)?;
        let mut cleaner = Command::new("/bin/sh");
        cleaner
            .args(["-c", CLEAN_UP_SCRIPT, "walsim-reaper"])
            .arg(directory.path())
            .process_group(0);
        cleaner
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let cleaner = cleaner.spawn().or_fail("cannot run /bin/sh")?;
        Ok(Self {
            directory,
            account: account.clone(),
            _cleaner: cleaner,
        })
    }

    /// Fails while there is still a little room, since a full /dev/shm would leave the host without memory.
    pub fn check_room(&self) -> Result<()> {
        let parent = self.directory.path().parent().unwrap_or(Path::new("/"));
        match free_space(parent, false) {
            Ok(free) if free < LEAST_FREE => Err(Failure::failed(format_args!(
                "the servers have filled {}; set TMPDIR to a directory with more room, or lower \
                 the scale, the volume or the duration",
                parent.display()
            ))),
            _ => Ok(()),
        }
    }

    /// Writes the files out, so that the kernel does not do it during a measurement.
    pub fn settle(&self) -> Result<()> {
        let synced = self
            .files()
            .try_for_each(|file| File::open(file.path())?.sync_data());
        synced.or_fail("cannot flush the data directories")
    }

    pub fn size(&self) -> Size {
        Size(
            self.files()
                .filter_map(|file| Some(file.metadata().ok()?.len()))
                .sum(),
        )
    }

    fn files(&self) -> impl Iterator<Item = DirEntry> {
        let entries = WalkDir::new(self.directory.path()).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn make_directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let made = DirBuilder::new().mode(0o700).create(&path);
        self.hand_over(made.and_then(|()| File::open(&path)), path)
    }

    pub fn make_fifo(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let mode = nix::sys::stat::Mode::from_bits_truncate(0o600);
        let made = nix::unistd::mkfifo(&path, mode).map_err(io::Error::from);
        self.hand_over(
            made.and_then(|()| File::options().read(true).write(true).open(&path)),
            path,
        )
    }

    /// Makes a new file.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path);
        let file = file.and_then(|mut file| file.write_all(contents.as_ref()).map(|()| file));
        self.hand_over(file, path)
    }

    fn hand_over(&self, made: io::Result<File>, path: PathBuf) -> Result<PathBuf> {
        made.and_then(|file| self.account.give(&file))
            .or_fail(format_args!("cannot make {}", path.display()))?;
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_little_space_is_refused_with_what_each_place_has() {
        let message = ScratchLocation::find(Size(1 << 59), false)
            .unwrap_err()
            .message;
        assert!(
            message.contains("/var/tmp") && message.contains("TMPDIR"),
            "{message}"
        );
    }
}
