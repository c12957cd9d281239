//! The commands of a physical replication connection.

use super::Compression;
use super::backend::{ServerError, code};
use crate::values::units::{OrAuto, Spelling};
use crate::wal::lsn::{Lsn, Timeline};

const MAX_SLOT_NAME_LENGTH: usize = 63;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Empty,
    IdentifySystem,
    Show(String),
    TimelineHistory(Timeline),
    CreateSlot {
        name: String,
        temporary: bool,
        reserve_wal: bool,
    },
    ReadSlot(String),
    DropSlot(String),
    StartReplication(Start),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    pub slot: Option<String>,
    pub position: Lsn,
    pub timeline: Option<Timeline>,
    /// This is walsim's extension of the command, which only its own receiver sends.
    pub compression: OrAuto<Compression>,
}

impl Command {
    /// Whether a walsender takes this text as one of its own commands, and not as SQL.
    pub fn is_replication_command(text: &str) -> bool {
        const VERBS: [&str; 10] = [
            "ALTER_REPLICATION_SLOT",
            "BASE_BACKUP",
            "CREATE_REPLICATION_SLOT",
            "DROP_REPLICATION_SLOT",
            "IDENTIFY_SYSTEM",
            "READ_REPLICATION_SLOT",
            "SHOW",
            "START_REPLICATION",
            "TIMELINE_HISTORY",
            "UPLOAD_MANIFEST",
        ];
        let mut words = text
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let first = words.next().unwrap_or_default();
        // A walsender's SHOW is in upper case and takes only a name. Any other is left to SQL, which gives the same.
        VERBS.iter().any(|&verb| match verb {
            "SHOW" => first == verb && Self::parse(text).is_ok(),
            _ => first.eq_ignore_ascii_case(verb),
        })
    }

    pub fn parse(text: &str) -> Result<Self, ServerError> {
        let text = text.trim().trim_end_matches(';');
        let mut words = Words(
            text.split(|c: char| c.is_whitespace() || "(),".contains(c))
                .filter(|word| !word.is_empty())
                .peekable(),
        );
        let Some(verb) = words.0.next() else {
            return Ok(Self::Empty);
        };
        let command = match verb.to_ascii_uppercase().as_str() {
            "IDENTIFY_SYSTEM" => Self::IdentifySystem,
            "SHOW" => Self::Show(words.name("a parameter's name")?.to_ascii_lowercase()),
            "TIMELINE_HISTORY" => Self::TimelineHistory(words.timeline()?),
            "READ_REPLICATION_SLOT" => Self::ReadSlot(words.slot()?),
            "DROP_REPLICATION_SLOT" => {
                let name = words.slot()?;
                words.take("WAIT");
                Self::DropSlot(name)
            }
            "CREATE_REPLICATION_SLOT" => {
                let (name, temporary) = (words.slot()?, words.take("TEMPORARY"));
                words.physical()?;
                let reserve_wal =
                    words.take("RESERVE_WAL") && words.0.next().map_or(Ok(true), boolean)?;
                Self::CreateSlot {
                    name,
                    temporary,
                    reserve_wal,
                }
            }
            "START_REPLICATION" => {
                let slot = words.take("SLOT").then(|| words.slot()).transpose()?;
                words.physical()?;
                let position = Lsn::parse(words.next("a WAL position")?).map_err(syntax_error)?;
                let timeline = words
                    .take("TIMELINE")
                    .then(|| words.timeline())
                    .transpose()?;
                let compression = match words.take("COMPRESSION") {
                    true => Spelling::parse(words.next("a method")?).map_err(syntax_error)?,
                    false => OrAuto::Given(Compression::None),
                };
                Self::StartReplication(Start {
                    slot,
                    position,
                    timeline,
                    compression,
                })
            }
            _ if Self::is_replication_command(text) => return Err(unsupported(verb)),
            _ => {
                let message = format!(
                    "cannot execute SQL commands in WAL sender for physical replication, and \
                     {verb:.60} is no replication command"
                );
                return Err(ServerError::new(code::NOT_SUPPORTED, message));
            }
        };
        match words.0.next() {
            Some(extra) => Err(syntax_error(format_args!("unexpected {extra:.60}"))),
            None => Ok(command),
        }
    }
}

struct Words<'a, I: Iterator<Item = &'a str>>(std::iter::Peekable<I>);

impl<'a, I: Iterator<Item = &'a str>> Words<'a, I> {
    fn take(&mut self, keyword: &str) -> bool {
        self.0
            .next_if(|word| word.eq_ignore_ascii_case(keyword))
            .is_some()
    }

    fn next(&mut self, expected: &str) -> Result<&'a str, ServerError> {
        self.0
            .next()
            .ok_or_else(|| syntax_error(format_args!("expected {expected}")))
    }

    fn name(&mut self, expected: &str) -> Result<String, ServerError> {
        let word = self.next(expected)?;
        let quoted = word
            .strip_prefix('"')
            .and_then(|word| word.strip_suffix('"'));
        Ok(quoted.map_or_else(|| word.to_ascii_lowercase(), str::to_owned))
    }

    fn slot(&mut self) -> Result<String, ServerError> {
        slot_name(&self.name("a slot's name")?).map_err(syntax_error)
    }

    fn timeline(&mut self) -> Result<Timeline, ServerError> {
        match self.next("a timeline")?.parse() {
            Ok(number @ 1..) => Ok(Timeline(number)),
            _ => Err(syntax_error("a timeline is a number from 1")),
        }
    }

    fn physical(&mut self) -> Result<(), ServerError> {
        if self.take("LOGICAL") {
            return Err(unsupported("logical replication"));
        }
        self.take("PHYSICAL");
        Ok(())
    }
}

pub fn slot_name(name: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    let is_valid = (1..=MAX_SLOT_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_allowed);
    is_valid
        .then(|| name.to_owned())
        .ok_or_else(|| format!("a slot's name is 1 to {MAX_SLOT_NAME_LENGTH} of a-z, 0-9 and _"))
}

fn boolean(word: &str) -> Result<bool, ServerError> {
    bool::parse(word.trim_matches('\'')).map_err(syntax_error)
}

fn syntax_error(cause: impl std::fmt::Display) -> ServerError {
    ServerError::new(code::SYNTAX, format_args!("syntax error: {cause}"))
}

fn unsupported(what: &str) -> ServerError {
    ServerError::new(
        code::NOT_SUPPORTED,
        format_args!(
            "{what:.60} is not supported; walsim takes IDENTIFY_SYSTEM, SHOW, TIMELINE_HISTORY, \
             START_REPLICATION and the commands for physical slots"
        ),
    )
}
