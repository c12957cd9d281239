//! A results file: one run a line, only ever appended to.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::RunResult;
use super::line::{Parser, is_torn};
use super::pasted::drop_foreign_advice;
use super::trim::Trimmer;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Size, Spelling};

/// A run of a week, with its series, stays below this.
const LONGEST_LINE: Size = Size::mib(256);

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Default)]
pub struct Loaded {
    pub runs: Vec<RunResult>,
    /// What the user should know about how the files were read.
    pub notices: Vec<String>,
    parser: Parser,
    identities: HashSet<u128>,
    copies: usize,
    has_foreign_advice: bool,
    trimmer: Option<Trimmer>,
}

/// How a file ends.
enum Ending {
    Newline,
    NoNewline,
    /// In part of a run, which starts at this offset.
    Torn(u64),
}

impl Ending {
    fn of(whole_line: &[u8]) -> Self {
        if whole_line.ends_with(b"\n") {
            Self::Newline
        } else {
            Self::NoNewline
        }
    }
}

impl Loaded {
    /// Merges files. A run that is in several of them counts once.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        Self::merge(Self::default(), paths)
    }

    /// The same, but many runs keep only what a report uses of them.
    pub fn read_for_a_report(paths: &[PathBuf]) -> Result<Self> {
        Self::merge(
            Self {
                trimmer: Some(Trimmer::default()),
                ..Self::default()
            },
            paths,
        )
    }

    fn merge(mut loaded: Self, paths: &[PathBuf]) -> Result<Self> {
        for path in paths {
            let file =
                File::open(path).or_refuse(format_args!("cannot read {}", path.display()))?;
            let before = loaded.runs.len() + loaded.copies;
            loaded.take_in(&file, path)?;
            if loaded.runs.len() + loaded.copies == before {
                loaded
                    .notices
                    .push(format!("{} holds no runs", path.display()));
            }
        }
        if loaded.copies > 0 {
            let notice = format!(
                "copies of runs are counted once: {} left out",
                loaded.copies
            );
            loaded.notices.push(notice);
        }
        Ok(loaded)
    }

    fn take_in(&mut self, file: &File, path: &Path) -> Result<Ending> {
        let mut reader = BufReader::new(file);
        let (mut line, mut offset, mut ending) = (Vec::new(), 0, Ending::Newline);
        let mut torn_line = None;
        for number in 1u64.. {
            let place = |number| format!("{}, line {number}", path.display());
            line.clear();
            let read = reader
                .by_ref()
                .take(LONGEST_LINE.bytes())
                .read_until(b'\n', &mut line);
            match read.or_refuse(format_args!("cannot read {}", path.display()))? {
                0 => break,
                length if length == LONGEST_LINE.as_usize() => {
                    let problem = format!(
                        "longer than {}; this is not a results file",
                        LONGEST_LINE.spell()
                    );
                    return Err(Failure::input(problem).within(place(number)));
                }
                _ => {}
            }
            let text = line
                .strip_prefix(BYTE_ORDER_MARK)
                .unwrap_or(&line)
                .trim_ascii();
            match torn_line {
                Some(_) if text.is_empty() => {}
                Some(torn) => {
                    let problem = "the run is cut short; delete that line, as each run must be on \
                                   one (jq -c)";
                    return Err(Failure::input(problem).within(place(torn)));
                }
                None if text.is_empty() => ending = Ending::of(&line),
                None => match self.parser.parse(text) {
                    Ok(run) => {
                        self.add(run);
                        ending = Ending::of(&line);
                    }
                    Err(_) if is_torn(text) => {
                        (torn_line, ending) = (Some(number), Ending::Torn(offset))
                    }
                    Err(failure) => return Err(failure.within(place(number))),
                },
            }
            offset += line.len() as u64;
        }
        if let Some(number) = torn_line {
            self.notices.push(format!(
                "{}, line {number}: the last run is cut short, and left out",
                path.display()
            ));
        }
        Ok(ending)
    }

    fn add(&mut self, mut run: RunResult) {
        if !self.identities.insert(identity(&run)) {
            self.copies += 1;
            return;
        }
        if drop_foreign_advice(&mut run) && !std::mem::replace(&mut self.has_foreign_advice, true) {
            let notice = "lines of advice that this walsim would not give are left out";
            self.notices.push(notice.to_owned());
        }
        if let Some(trimmer) = &mut self.trimmer {
            trimmer.trim(&mut run);
        }
        self.runs.push(run);
    }
}

/// A copy of a run has its settings, time, place and figures, however it was saved.
fn identity(run: &RunResult) -> u128 {
    let lag = run.lag.as_ref().map(|lag| lag.flush.mean_bytes);
    let figures = [run.bytes_per_second, run.commits_per_second(), lag];
    let place = run
        .sweep
        .as_ref()
        .map(|it| (&it.command, it.repeat, &it.slice));
    let origin = (
        &run.link,
        &run.started_at,
        &run.host.kernel,
        run.error.is_some(),
    );
    let key = (
        &run.settings,
        origin,
        place,
        figures.map(|it| it.map(f64::to_bits)),
    );
    let half = |salt: u8| BuildHasherDefault::<DefaultHasher>::new().hash_one((salt, key));
    u128::from(half(0)) << 64 | u128::from(half(1))
}

/// A results file that one sweep has to itself.
pub struct Appender {
    file: File,
    path: PathBuf,
}

impl Drop for Appender {
    /// Closing alone would leave the lock with a child that another thread has just forked.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl Appender {
    /// Refuses a file that has anything in it.
    pub fn create(path: &Path) -> Result<Self> {
        let appender = Self::lock(path)?;
        if appender.length() > 0 {
            return Err(Failure::input(format!(
                "{} exists, and is never overwritten; add --resume to run what it lacks, or name \
                 another file",
                path.display()
            )));
        }
        Ok(appender)
    }

    /// Also gives the runs that the file holds, if it exists.
    pub fn resume(path: &Path) -> Result<(Self, Loaded)> {
        let (mut appender, mut loaded) = (Self::lock(path)?, Loaded::default());
        if appender.length() > 0 {
            let mended = match loaded.take_in(&appender.file, path)? {
                Ending::Newline => Ok(()),
                Ending::NoNewline => appender.file.write_all(b"\n"),
                Ending::Torn(offset) => appender.file.set_len(offset),
            };
            mended.or_fail(format_args!("cannot write {}", path.display()))?;
        }
        Ok((appender, loaded))
    }

    pub fn append(&mut self, run: &RunResult) -> Result<()> {
        let written = self.file.write_all((run.to_json() + "\n").as_bytes());
        match written.and_then(|()| self.file.sync_data()) {
            // A pipe cannot be synced.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            saved => saved.or_fail(format_args!("cannot write {}", self.path.display())),
        }
    }

    fn lock(path: &Path) -> Result<Self> {
        let opened = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path);
        let file = opened.or_refuse(format_args!("cannot write {}", path.display()))?;
        // Some network file systems have no locks; that is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Failure::input(format!(
                "another sweep is writing {}; give each its own file, and merge them with `walsim \
                 report`",
                path.display()
            )));
        }
        Ok(Self {
            file,
            path: path.to_owned(),
        })
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{RunSpec, Texts};

    fn run(rate: f64) -> RunResult {
        let evidence = "3.7 MiB × \"two\"".to_owned();
        RunResult {
            bytes_per_second: Some(rate),
            evidence,
            // The time of the test below grows with the square of a line's length.
            settings: Texts::from([("link".to_owned(), "tun".to_owned())]).into(),
            ..RunResult::new(&RunSpec::of_words("link=tun"))
        }
    }

    #[test]
    fn a_file_cut_at_any_byte_resumes_with_its_whole_runs() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (first, second) = (run(1.5).to_json() + "\n", run(2.5e-9).to_json());
        for (cut, padding) in (0..=second.len())
            .map(|cut| (cut, 0))
            .chain([(0, 40), (90, 40)])
        {
            std::fs::write(
                &file,
                [
                    first.as_bytes(),
                    &second.as_bytes()[..cut],
                    &vec![0; padding],
                ]
                .concat(),
            )
            .unwrap();
            let (mut appender, loaded) = Appender::resume(file.path()).unwrap();
            let whole = if cut == second.len() { 2 } else { 1 };
            assert_eq!(loaded.runs.len(), whole, "cut at {cut}");
            appender
                .file
                .write_all(run(3.0).to_json().as_bytes())
                .unwrap();
            let mended = Loaded::read(&[file.path().to_owned()]).unwrap();
            assert_eq!(
                (mended.runs.len(), mended.notices.len()),
                (whole + 1, 0),
                "cut at {cut}"
            );
        }
    }

    #[test]
    fn another_kind_of_file_is_left_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in ["my notes", "{\"name\": ", "{\n  \"format\": 1\n}\n"] {
            std::fs::write(&file, text).unwrap();
            assert!(
                Appender::create(file.path()).is_err() && Appender::resume(file.path()).is_err()
            );
            assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
        }
    }

    #[test]
    fn two_sweeps_cannot_share_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let _first = Appender::create(file.path()).unwrap();
        assert!(
            Appender::resume(file.path())
                .err()
                .unwrap()
                .message
                .contains("another sweep")
        );
    }
}
