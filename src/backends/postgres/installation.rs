//! A `bin` directory, and the account that its programs run as.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User};
use sha2::{Digest, Sha256};

use super::version::Version;
use crate::sys;
use crate::values::failure::{Context, Failure, Result};

/// `postgres` refuses to run as root, so root hands over to another user.
#[derive(Debug, Clone)]
pub struct Account(Option<User>);

impl Account {
    /// Whoever runs walsim.
    pub const CALLER: Self = Self(None);

    /// Under root, the user who ran `sudo`, who can read their own builds; failing that, `nobody`.
    pub fn choose() -> Result<Self> {
        if !Uid::effective().is_root() {
            return Ok(Self(None));
        }
        let caller = std::env::var("SUDO_UID")
            .ok()
            .and_then(|id| id.parse().ok())
            .filter(|&id| id != 0);
        let user = caller.and_then(|id| User::from_uid(Uid::from_raw(id)).ok()?);
        let user = user
            .or_else(|| User::from_name("nobody").ok()?)
            .ok_or_else(|| {
                Failure::failed(
                    "PostgreSQL refuses to run as root, and there is no user nobody; run as \
                     another user",
                )
            })?;
        Ok(Self(Some(user)))
    }

    /// A program that runs as this account, without the terminal's signals or any `PG*` variable.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let kept = ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, std::env::var_os(name)?)));
        command
            .env_clear()
            .envs(kept.into_iter().flatten())
            .env("LC_ALL", "C");
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .process_group(0);
        if let Some(user) = &self.0 {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        sys::die_with_parent(&mut command);
        command
    }

    pub fn is_another_user(&self) -> bool {
        self.0.is_some()
    }

    pub fn give(&self, file: &File) -> io::Result<()> {
        let Some(user) = &self.0 else { return Ok(()) };
        std::os::unix::fs::fchown(file, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
    }
}

#[derive(Debug, Clone)]
pub struct Installation {
    bin: PathBuf,
    pub account: Account,
    pub version: Version,
    /// As `postgres --version` gives it, such as `18.6` or `19devel`.
    pub release: String,
}

impl Installation {
    pub fn open(bin: &Path) -> Result<Self> {
        if super::shim::LIBRARY.is_empty() {
            return Err(Failure::input(
                "real servers in the lab need Linux; leave out --postgres",
            ));
        }
        let place = format!("postgres {}", bin.display());
        let bin = bin.canonicalize().or_refuse(&place)?;
        if let Some(name) = ["postgres", "initdb"]
            .iter()
            .find(|name| !bin.join(name).is_file())
        {
            let hint = if bin.join("bin/postgres").is_file() {
                "; add /bin"
            } else {
                ""
            };
            return Err(Failure::input(format_args!(
                "{place} is not a server's bin directory: no {name}{hint}"
            )));
        }
        let account = Account::choose()?;
        let banner = match (
            account
                .command(&bin.join("postgres"))
                .arg("--version")
                .output(),
            &account.0,
        ) {
            (Err(error), Some(user)) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(Failure::input(format_args!(
                    "{place}: under root the servers run as the user {}, who may not run programs \
                     there; install it where all can read it, or run walsim as its owner",
                    user.name
                )));
            }
            (outcome, _) => outcome.or_refuse(&place)?,
        };
        let said = String::from_utf8_lossy(if banner.status.success() {
            &banner.stdout
        } else {
            &banner.stderr
        });
        match Version::from_banner(&said) {
            Some(version) if version >= Version::OLDEST => Ok(Self {
                bin,
                account,
                version,
                release: said.trim().trim_start_matches(Version::BANNER).to_owned(),
            }),
            _ => Err(Failure::input(format_args!(
                "{place} is not PostgreSQL 9.6 or later: --version says {:?}",
                said.trim()
            ))),
        }
    }

    pub fn command(&self, program: &str) -> Command {
        self.account.command(&self.bin.join(program))
    }

    /// Some packages leave the client programs out.
    pub fn require(&self, program: &str, purpose: &str) -> Result<()> {
        if self.bin.join(program).is_file() {
            return Ok(());
        }
        Err(Failure::input(format_args!(
            "{} has no {program}, which {purpose}; install that build's client programs, or run \
             `make -C src/bin install` in its source",
            self.bin.display()
        )))
    }

    /// The SHA-256 of the `postgres` program, in hexadecimal.
    pub fn hash(&self) -> Result<String> {
        let path = self.bin.join("postgres");
        let program =
            std::fs::read(&path).or_fail(format_args!("cannot read {}", path.display()))?;
        Ok(Sha256::digest(program)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect())
    }

    /// Asks the server whether it has a setting of this name.
    pub fn knows_setting(&self, name: &str) -> Result<bool> {
        // A server that cannot show any setting is broken, which is another matter.
        self.accepts(&[])?;
        Ok(finish(self.show_setting(name)).is_ok())
    }

    pub fn has_assertions(&self) -> Result<bool> {
        let shown = self.show_setting("debug_assertions").output();
        Ok(shown
            .or_fail("cannot run postgres")?
            .stdout
            .starts_with(b"on"))
    }

    /// `postgres -C` prints one setting and exits. It needs no data directory.
    fn show_setting(&self, name: &str) -> Command {
        let mut command = self.command("postgres");
        command.args(["-C", name, "-D", "/", "-c", "config_file=/dev/null"]);
        command
    }

    /// Asks the server whether it takes these settings. Nothing is started or written.
    pub fn accepts(&self, settings: &[(String, String)]) -> Result<()> {
        let mut command = self.show_setting("port");
        command.args(
            settings
                .iter()
                .map(|(name, value)| format!("--{name}={value}")),
        );
        finish(command).map_err(Failure::input)
    }
}

/// Runs a program to its end. If it fails, the error is what it said.
pub fn finish(mut command: Command) -> Result<()> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command
        .output()
        .or_fail(format_args!("cannot run {program}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(Failure::failed(
        match log_excerpt(&String::from_utf8_lossy(&output.stderr)) {
            words if words.is_empty() => format!("{program} ended with {}", output.status),
            words => words,
        },
    ))
}

/// The last errors in a log, or else its last lines.
pub fn log_excerpt(log: &str) -> String {
    errors_in(log).unwrap_or_else(|| last_of(log.lines().collect()))
}

pub fn errors_in(log: &str) -> Option<String> {
    let levels = ["PANIC:", "FATAL:", "ERROR:", "HINT:"];
    let errors = log
        .lines()
        .filter_map(|line| match line.contains("terminated by signal") {
            true => Some(line),
            false => levels
                .iter()
                .find_map(|level| Some(line.split_once(level)?.1.trim())),
        });
    // The lab tries to connect until a server is up, so these refusals are expected.
    let errors: Vec<_> = errors
        .filter(|error| !error.starts_with("the database system is"))
        .collect();
    (!errors.is_empty()).then(|| last_of(errors))
}

fn last_of(mut lines: Vec<&str>) -> String {
    const MOST_LINES: usize = 4;
    lines.dedup();
    lines[lines.len().saturating_sub(MOST_LINES)..].join("; ")
}
