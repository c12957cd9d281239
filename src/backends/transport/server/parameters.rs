//! The configuration parameters of one connection.
//!
//! Only `max_wal_send`, `boundary`, `wal_sender_timeout` and a probe's own change what the sender does. The others are
//! checked, kept and shown, because clients expect that.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Session;
use super::slots::MAX_REPLICATION_SLOTS;
use crate::backends::transport::{Socket, probe};
use crate::protocol::guc::{self, Context, Definition};
use crate::protocol::wire::WALSIM_MARK;
use crate::protocol::wire::backend::{self, ServerError, code};
use crate::replication::sender::{Asked, Boundary, ChunkSize};
use crate::replication::streaming::Clock;
use crate::values::units::{BadValue, Spelling};
use crate::wal::PgVersion;

/// These bound the memory that a client can hold with parameters.
const MAX_PARAMETERS: usize = 256;
const MAX_PARAMETER_LENGTH: usize = 4096;

/// The parameters that a server reports at start-up and whenever they change, each with the
/// `server_version_num` that began to report it.
const REPORTED: [(&str, u32); 15] = [
    ("application_name", 0),
    ("client_encoding", 0),
    ("DateStyle", 0),
    ("default_transaction_read_only", 140_000),
    ("in_hot_standby", 140_000),
    ("integer_datetimes", 0),
    ("IntervalStyle", 0),
    ("is_superuser", 0),
    ("scram_iterations", 160_000),
    ("search_path", 180_000),
    ("server_encoding", 0),
    ("server_version", 0),
    ("session_authorization", 0),
    ("standard_conforming_strings", 0),
    ("TimeZone", 0),
];

/// What a client has set, by names in lower case.
pub type Overrides = BTreeMap<String, String>;

#[derive(Default)]
pub struct Parameters {
    pub current: Overrides,
    /// What `RESET` goes back to.
    pub at_startup: Overrides,
    /// The values that the client was last told.
    reported: BTreeMap<&'static str, String>,
}

impl Parameters {
    /// The client's choices that affect its stream.
    pub fn asked(&self) -> Asked {
        fn parsed<T: Spelling>(setting: Option<&String>) -> Option<T> {
            T::parse(setting?).ok()
        }
        Asked {
            size: parsed(self.current.get("max_wal_send")),
            boundary: parsed(self.current.get("boundary")),
            timeout: parsed(self.current.get("wal_sender_timeout")).map(Duration::from_millis),
        }
    }
}

impl<S: Socket, C: Clock> Session<'_, S, C> {
    /// The version that the sender claims to be, which is that of its WAL.
    pub(super) fn version(&self) -> PgVersion {
        PgVersion::last_with_magic_up_to(self.server.source.lock().identity().magic)
    }

    /// The version as `server_version_num` gives it: 90600 or 180000.
    pub(super) fn version_number(&self) -> u32 {
        let version = self.version().to_string();
        let parts = version
            .split('.')
            .filter_map(|part| part.parse::<u32>().ok());
        parts
            .zip([10_000, 100])
            .map(|(part, weight)| part * weight)
            .sum()
    }

    /// A parameter's value in its base unit, as `pg_settings` has it.
    pub(super) fn setting(&self, name: &str) -> Option<String> {
        let name = name.to_ascii_lowercase();
        if let Some(setting) = self.state.parameters.current.get(&name) {
            return Some(setting.clone());
        }
        let config = *self.server.config.lock();
        Some(match name.as_str() {
            "boundary" => config.rule.boundary.spell(),
            "client_encoding" | "server_encoding" => "UTF8".to_owned(),
            "max_connections" | "max_wal_senders" => self.server.max_connections.to_string(),
            "max_replication_slots" => MAX_REPLICATION_SLOTS.to_string(),
            "max_wal_send" => config.rule.size.spell(),
            "server_version" => format!("{}.0 {WALSIM_MARK}", self.version()),
            "server_version_num" => self.version_number().to_string(),
            "session_authorization" => self.state.user.clone(),
            "ssl" if self.server.tls.is_some() => "on".to_owned(),
            "timezone" => "UTC".to_owned(),
            "wal_segment_size" => {
                let size = self.server.source.lock().identity().segment_size;
                size.size().bytes().to_string()
            }
            "wal_sender_timeout" => config.timeout.as_millis().to_string(),
            probe::HOST => self.describe_host()?,
            probe::SAMPLES => self.describe_samples()?,
            _ => guc::find(&name)?.default.to_owned(),
        })
    }

    /// A parameter's value with its unit, as `SHOW` gives it.
    pub(super) fn show(&self, name: &str) -> Result<String, ServerError> {
        let setting = self.setting(name).ok_or_else(|| unrecognized(name))?;
        Ok(match guc::find(name) {
            Some(Definition {
                name: "max_wal_send",
                ..
            }) => setting.replace("KiB", "kB").replace("iB", "B"),
            Some(definition) => definition.show(&setting),
            None => setting,
        })
    }

    /// Without a value, the parameter goes back to what it was at start-up. `when` is [`Context::Backend`]
    /// for the start-up packet, and [`Context::User`] later.
    pub(super) fn set(
        &mut self,
        name: &str,
        value: Option<&str>,
        when: Context,
    ) -> Result<(), ServerError> {
        let name = name.to_ascii_lowercase();
        let definition = guc::find(&name);
        match definition.map(|definition| definition.context) {
            // A name with a dot belongs to an extension, and PostgreSQL takes any such name.
            None if name.contains('.') => {}
            None => return Err(unrecognized(&name)),
            Some(context) if context == Context::User || context == when => {}
            Some(_) => {
                let message = format!("parameter \"{name}\" cannot be changed now");
                return Err(ServerError::new(code::CANNOT_CHANGE_PARAMETER, message));
            }
        }
        let setting = match (value, definition) {
            (Some(text), Some(definition)) => Some(self.parse_setting(definition, text)?),
            (Some(text), None) => Some(text.to_owned()),
            (None, _) => self.state.parameters.at_startup.get(&name).cloned(),
        };
        let current = &mut self.state.parameters.current;
        let Some(setting) = setting else {
            current.remove(&name);
            return Ok(());
        };
        let is_full = current.len() >= MAX_PARAMETERS && !current.contains_key(&name);
        if is_full || name.len() + setting.len() > MAX_PARAMETER_LENGTH {
            let message = format!(
                "a connection keeps at most {MAX_PARAMETERS} parameters of {MAX_PARAMETER_LENGTH} \
                 bytes each"
            );
            return Err(ServerError::new(code::LIMIT_EXCEEDED, message));
        }
        current.insert(name, setting);
        Ok(())
    }

    fn parse_setting(&self, definition: &Definition, text: &str) -> Result<String, ServerError> {
        let name = definition.name;
        let refuse =
            |bad: BadValue| ServerError::new(code::INVALID_VALUE, format_args!("{name}: {bad}"));
        let as_postgres = || definition.parse(text, &self.setting(name).unwrap_or_default());
        match name {
            "max_wal_send" => Ok(ChunkSize::parse(text).map_err(refuse)?.spell()),
            "boundary" => Ok(Boundary::parse(text).map_err(refuse)?.spell()),
            // A time may also be written as in walsim's flags.
            "wal_sender_timeout" => as_postgres().or_else(|_| {
                Ok(Duration::parse(text)
                    .map_err(refuse)?
                    .as_millis()
                    .to_string())
            }),
            _ => as_postgres(),
        }
    }

    /// Sends a ParameterStatus for each reported parameter whose value the client does not know yet.
    pub(super) fn report_changed_parameters(&mut self) {
        let version = self.version_number();
        for (name, _) in REPORTED.into_iter().filter(|&(_, since)| version >= since) {
            let value = self.setting(name).unwrap_or_default();
            let reported = &mut self.state.parameters.reported;
            if reported.get(name) != Some(&value) {
                backend::parameter_status(name, &value, &mut self.channel.outbox);
                reported.insert(name, value);
            }
        }
    }
}

fn unrecognized(name: &str) -> ServerError {
    ServerError::new(
        code::UNDEFINED_OBJECT,
        format_args!("unrecognized configuration parameter \"{name:.60}\""),
    )
}
