//! The messages that a server sends outside the WAL stream.

use super::result::{self, Column, Value};
use super::{Outbox, Reader, Violation};

pub const AUTHENTICATION: u8 = b'R';
pub const BACKEND_KEY_DATA: u8 = b'K';
pub const BIND_COMPLETE: u8 = b'2';
pub const CLOSE_COMPLETE: u8 = b'3';
pub const COMMAND_COMPLETE: u8 = b'C';
pub const COPY_BOTH: u8 = b'W';
pub const DATA_ROW: u8 = b'D';
pub const ERROR: u8 = b'E';
pub const NO_DATA: u8 = b'n';
pub const NOTICE: u8 = b'N';
pub const PARAMETER_DESCRIPTION: u8 = b't';
pub const PARAMETER_STATUS: u8 = b'S';
pub const PARSE_COMPLETE: u8 = b'1';
pub const READY: u8 = b'Z';
pub const ROW_DESCRIPTION: u8 = b'T';

/// The codes of an authentication message.
pub mod auth {
    pub const OK: u32 = 0;
    pub const CLEARTEXT: u32 = 3;
    pub const MD5: u32 = 5;
    pub const SASL: u32 = 10;
    pub const SASL_CONTINUE: u32 = 11;
    pub const SASL_FINAL: u32 = 12;
}

/// SQLSTATE codes.
pub mod code {
    pub const CANNOT_CHANGE_PARAMETER: &str = "55P02";
    pub const CANNOT_CONNECT: &str = "08004";
    pub const CANNOT_CONNECT_NOW: &str = "57P03";
    pub const DISK_FULL: &str = "53100";
    pub const DUPLICATE_OBJECT: &str = "42710";
    pub const IN_FAILED_TRANSACTION: &str = "25P02";
    pub const INTERNAL: &str = "XX000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const INVALID_VALUE: &str = "22023";
    pub const LIMIT_EXCEEDED: &str = "53400";
    pub const NOT_SUPPORTED: &str = "0A000";
    pub const OBJECT_IN_USE: &str = "55006";
    pub const OUT_OF_MEMORY: &str = "53200";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const SYNTAX: &str = "42601";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const UNDEFINED_FILE: &str = "58P01";
    pub const UNDEFINED_OBJECT: &str = "42704";
    pub const UNDEFINED_PARAMETER: &str = "42P02";
}

/// A column's type, as its OID.
#[derive(Debug, Clone, Copy)]
pub enum Type {
    Bool = 16,
    Int8 = 20,
    Int4 = 23,
    Text = 25,
    Timestamptz = 1184,
    PgLsn = 3220,
}

/// What ReadyForQuery says of the connection's transaction block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum TransactionStatus {
    Idle = b'I',
    InBlock = b'T',
    Failed = b'E',
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ServerError {
    pub code: String,
    pub message: String,
}

impl ServerError {
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self {
            code: code.to_owned(),
            message: message.to_string(),
        }
    }

    pub fn decode(body: &[u8]) -> Result<Self, Violation> {
        let (mut fields, mut error) = (Reader(body), Self::new("", ""));
        loop {
            match fields.u8()? {
                0 => return Ok(error),
                b'C' => error.code = fields.text()?,
                b'M' => error.message = fields.text()?,
                b'D' => error.message += &format!(" ({})", fields.text()?),
                _ => drop(fields.text()?),
            }
        }
    }

    /// Whether trying again may work: the server is starting, stopping or full, or the slot is still held.
    pub fn is_passing(&self) -> bool {
        self.code.starts_with("57")
            || [code::TOO_MANY_CONNECTIONS, code::OBJECT_IN_USE].contains(&self.code.as_str())
    }

    /// `severity` is `ERROR`, or `FATAL` when the connection ends.
    pub fn encode(&self, severity: &str, outbox: &mut Outbox) {
        let fields = format!(
            "S{severity}\0V{severity}\0C{}\0M{}\0\0",
            self.code,
            self.message.replace('\0', " ")
        );
        outbox.message(ERROR, &[fields.as_bytes()]);
    }
}

/// A peer's text for an error message: quoted, on one line, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(80)];
    let ellipsis = if shown.len() < text.len() { "..." } else { "" };
    format!("{shown:?}{ellipsis}")
}

pub fn authentication(code: u32, data: &[u8], outbox: &mut Outbox) {
    outbox.message(AUTHENTICATION, &[&code.to_be_bytes(), data]);
}

/// Tells a client that asked for more that this is protocol 3.0, without the given extensions.
pub fn negotiate_version(unknown_options: &[&str], outbox: &mut Outbox) {
    let names: String = unknown_options
        .iter()
        .flat_map(|name| [name, "\0"])
        .collect();
    outbox.message(
        b'v',
        &[
            &(3u32 << 16).to_be_bytes(),
            &(unknown_options.len() as u32).to_be_bytes(),
            names.as_bytes(),
        ],
    );
}

pub fn parameter_status(name: &str, value: &str, outbox: &mut Outbox) {
    outbox.message(
        PARAMETER_STATUS,
        &[name.as_bytes(), b"\0", value.as_bytes(), b"\0"],
    );
}

pub fn ready_for_query(outbox: &mut Outbox) {
    ready_with_status(TransactionStatus::Idle, outbox);
}

pub fn ready_with_status(status: TransactionStatus, outbox: &mut Outbox) {
    outbox.message(READY, &[&[status as u8]]);
}

pub fn key_data(process_id: u32, secret: u32, outbox: &mut Outbox) {
    outbox.message(
        BACKEND_KEY_DATA,
        &[&process_id.to_be_bytes(), &secret.to_be_bytes()],
    );
}

/// Describes a prepared statement's parameters, all of which are text.
pub fn text_parameters(count: usize, outbox: &mut Outbox) {
    let types = (Type::Text as u32).to_be_bytes().repeat(count);
    outbox.message(
        PARAMETER_DESCRIPTION,
        &[&(count as u16).to_be_bytes(), &types],
    );
}

pub fn empty_query(outbox: &mut Outbox) {
    outbox.message(b'I', &[]);
}

pub fn command_complete(tag: &str, outbox: &mut Outbox) {
    outbox.message(COMMAND_COMPLETE, &[tag.as_bytes(), b"\0"]);
}

pub fn copy_both(outbox: &mut Outbox) {
    outbox.message(COPY_BOTH, &[&[0, 0, 0]]);
}

/// A result of one row, in text.
pub fn single_row(columns: &[(&str, Type, Option<&[u8]>)], outbox: &mut Outbox) {
    let (columns, values): (Vec<_>, Vec<_>) = columns
        .iter()
        .map(|&(name, kind, text)| {
            let value = text.map_or(Value::Null, |text| Value::Text(text.to_vec()));
            (Column::new(name, kind), value)
        })
        .unzip();
    result::row_description(&columns, outbox);
    result::data_row(&columns, &values, outbox);
}

pub fn decode_row(body: &[u8]) -> Result<Vec<Option<Vec<u8>>>, Violation> {
    let mut fields = Reader(body);
    (0..fields.u16()?)
        .map(|_| Ok(fields.value()?.map(<[u8]>::to_vec)))
        .collect()
}
