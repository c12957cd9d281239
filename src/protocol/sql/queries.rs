//! The fixed queries that WAL tools send before they stream.

use std::sync::LazyLock;

use super::tokens::{Token, tokenize};
use crate::protocol::wire::backend::Type;

/// What a query reads. Its first argument names the parameter or the slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// The sender itself, which always gives one row.
    Server,
    /// A row of `pg_settings`, or none.
    Setting,
    /// A row of `pg_replication_slots`, or none.
    Slot,
    /// A call of `set_config`, whose second argument is the new value.
    SetConfig,
}

/// What a column of the answer holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    One,
    Version,
    MajorVersion,
    MinorVersion,
    VersionNumber,
    IsInRecovery,
    IsSuperuser,
    SystemId,
    SystemIdAsText,
    CurrentLsn,
    CurrentFileName,
    CurrentFileOffset,
    Now,
    /// A parameter's value in its base unit.
    Setting,
    /// A parameter's value as `SHOW` gives it.
    ShownSetting,
    SlotName,
    SlotType,
    SlotIsActive,
    SlotRestartLsn,
}

impl Field {
    pub fn kind(self) -> Type {
        match self {
            Self::One | Self::VersionNumber | Self::CurrentFileOffset => Type::Int4,
            Self::SystemId => Type::Int8,
            Self::IsInRecovery | Self::IsSuperuser | Self::SlotIsActive => Type::Bool,
            Self::CurrentLsn | Self::SlotRestartLsn => Type::PgLsn,
            Self::Now => Type::Timestamptz,
            _ => Type::Text,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct KnownQuery {
    /// `$1` and `$2` stand for a string or a parameter. Case, spaces and comments do not matter.
    text: &'static str,
    pub subject: Subject,
    pub columns: &'static [(&'static str, Field)],
}

const fn known(
    text: &'static str,
    subject: Subject,
    columns: &'static [(&'static str, Field)],
) -> KnownQuery {
    KnownQuery {
        text,
        subject,
        columns,
    }
}

const CURRENT_FILE: &[(&str, Field)] = &[
    ("location", Field::CurrentLsn),
    ("file_name", Field::CurrentFileName),
    ("file_offset", Field::CurrentFileOffset),
    ("timestamp", Field::Now),
];

const KNOWN_QUERIES: &[KnownQuery] = &[
    // From libpq, PostgreSQL's own programs, and anyone with psql.
    known("SELECT 1", Subject::Server, &[("?column?", Field::One)]),
    known(
        "SELECT version()",
        Subject::Server,
        &[("version", Field::Version)],
    ),
    known(
        "SELECT pg_is_in_recovery()",
        Subject::Server,
        &[("pg_is_in_recovery", Field::IsInRecovery)],
    ),
    known(
        "SELECT pg_current_wal_lsn()",
        Subject::Server,
        &[("pg_current_wal_lsn", Field::CurrentLsn)],
    ),
    known(
        "SELECT current_setting($1)",
        Subject::Server,
        &[("current_setting", Field::ShownSetting)],
    ),
    known(
        "SELECT set_config($1, $2, false)",
        Subject::SetConfig,
        &[("set_config", Field::ShownSetting)],
    ),
    // From barman.
    known(
        "SELECT usesuper FROM pg_user WHERE usename = CURRENT_USER",
        Subject::Server,
        &[("usesuper", Field::IsSuperuser)],
    ),
    known(
        "SELECT system_identifier::text FROM pg_control_system()",
        Subject::Server,
        &[("system_identifier", Field::SystemIdAsText)],
    ),
    known(
        "SELECT setting FROM pg_settings WHERE name = $1",
        Subject::Setting,
        &[("setting", Field::Setting)],
    ),
    known(
        "SELECT location, (pg_walfile_name_offset(location)).*, CURRENT_TIMESTAMP AS timestamp \
         FROM pg_current_wal_lsn() AS location",
        Subject::Server,
        CURRENT_FILE,
    ),
    known(
        "SELECT location, (pg_xlogfile_name_offset(location)).*, CURRENT_TIMESTAMP AS timestamp \
         FROM pg_current_xlog_location() AS location",
        Subject::Server,
        CURRENT_FILE,
    ),
    known(
        "SELECT slot_name, active, restart_lsn FROM pg_replication_slots WHERE slot_type = \
         'physical' AND slot_name = $1",
        Subject::Slot,
        &[
            ("slot_name", Field::SlotName),
            ("active", Field::SlotIsActive),
            ("restart_lsn", Field::SlotRestartLsn),
        ],
    ),
    // From wal-g, which also reads pg_settings as barman does.
    known(
        "SELECT (current_setting('server_version_num'))::int",
        Subject::Server,
        &[("current_setting", Field::VersionNumber)],
    ),
    known(
        "SELECT system_identifier FROM pg_control_system()",
        Subject::Server,
        &[("system_identifier", Field::SystemId)],
    ),
    known(
        "SELECT active, restart_lsn FROM pg_replication_slots WHERE slot_name = $1",
        Subject::Slot,
        &[
            ("active", Field::SlotIsActive),
            ("restart_lsn", Field::SlotRestartLsn),
        ],
    ),
    // From pgmoneta. It finds the first answer at a fixed offset, so the column's name must be PostgreSQL's.
    known(
        "SELECT * FROM pg_is_in_recovery()",
        Subject::Server,
        &[("pg_is_in_recovery", Field::IsInRecovery)],
    ),
    known(
        "SELECT split_part(split_part(version(), ' ', 2), '.', 1) AS major, \
         split_part(split_part(version(), ' ', 2), '.', 2) AS minor",
        Subject::Server,
        &[
            ("major", Field::MajorVersion),
            ("minor", Field::MinorVersion),
        ],
    ),
    known(
        "SELECT slot_name, slot_type FROM pg_replication_slots WHERE slot_name = $1",
        Subject::Slot,
        &[
            ("slot_name", Field::SlotName),
            ("slot_type", Field::SlotType),
        ],
    ),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Argument {
    Text(String),
    /// The index, from 0, of a value that a Bind message will give.
    Parameter(usize),
}

/// A known query, with what the client put in place of its `$1` and `$2`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    pub known: &'static KnownQuery,
    pub arguments: Vec<Argument>,
}

impl Query {
    pub fn recognize(tokens: &[Token]) -> Option<Self> {
        static PATTERNS: LazyLock<Vec<Vec<Token>>> = LazyLock::new(|| {
            let tokens = |known: &KnownQuery| tokenize(known.text).expect("the text is valid SQL");
            KNOWN_QUERIES.iter().map(tokens).collect()
        });
        KNOWN_QUERIES
            .iter()
            .zip(PATTERNS.iter())
            .find_map(|(known, pattern)| {
                let arguments = arguments(pattern, tokens)?;
                Some(Self { known, arguments })
            })
    }

    /// How many values a Bind message must give.
    pub fn parameter_count(&self) -> usize {
        let count = |argument: &Argument| match argument {
            Argument::Text(_) => 0,
            Argument::Parameter(index) => index + 1,
        };
        self.arguments.iter().map(count).max().unwrap_or(0)
    }
}

/// None if the tokens do not match the pattern.
fn arguments(pattern: &[Token], tokens: &[Token]) -> Option<Vec<Argument>> {
    let mut arguments = Vec::new();
    for pair in pattern.iter().zip(tokens) {
        match pair {
            (Token::Parameter(_), Token::Text(text)) => {
                arguments.push(Argument::Text(text.clone()))
            }
            (Token::Parameter(_), Token::Parameter(number @ 1..=2)) => {
                arguments.push(Argument::Parameter(number - 1));
            }
            (expected, token) if expected == token => {}
            _ => return None,
        }
    }
    (pattern.len() == tokens.len()).then_some(arguments)
}
