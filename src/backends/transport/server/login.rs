//! From a client's first packet until it may send commands.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Session, SessionError};
use crate::backends::transport::Socket;
use crate::protocol::guc::{self, Context};
use crate::protocol::security::scram::{Credentials, ScramError, ServerExchange};
use crate::protocol::security::server_tls::ServerTls;
use crate::protocol::wire::backend::{self, ServerError, auth, code, quoted};
use crate::protocol::wire::startup::{StartupPacket, TLS_HANDSHAKE, settings_in_options};
use crate::protocol::wire::{Inbox, Reader, Violation, frontend};
use crate::replication::streaming::{Break, Clock};
use crate::values::failure::Failure;

/// What a client asked for with the start-up parameter `replication`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ConnectionKind {
    /// `true`: it takes only replication commands.
    Physical,
    /// `database`: it takes both replication commands and SQL.
    Database,
    /// `false` or absent: it takes only SQL.
    #[default]
    Sql,
}

impl<S: Socket, C: Clock> Session<'_, S, C> {
    pub(super) async fn log_in(&mut self) -> Result<(), SessionError> {
        let is_direct_tls = self.accept_direct_tls().await?;
        let parameters = self.read_startup().await?;
        match self.channel.tls() {
            None if self.server.tls.is_some() => {
                let message = "this sender takes only TLS; use sslmode=require";
                return Err(ServerError::new(code::CANNOT_CONNECT, message).into());
            }
            // Without ALPN, nothing shows that the client meant to speak PostgreSQL's protocol.
            Some(tls) if is_direct_tls && tls.alpn_protocol().is_none() => {
                return Err(
                    Violation("direct TLS needs the ALPN protocol postgresql".to_owned()).into(),
                );
            }
            _ => {}
        }
        self.state.user = value_of(&parameters, "user").unwrap_or_default().to_owned();
        if let Some(credentials) = &self.server.credentials {
            self.authenticate(credentials).await?;
        }
        self.choose_kind(&parameters)?;
        self.apply_startup_parameters(&parameters)?;
        self.admit()?;
        backend::authentication(auth::OK, &[], &mut self.channel.outbox);
        self.report_changed_parameters();
        // A standby names its temporary slot after this number, so no two connections may share it.
        let process_id =
            self.server.logins.fetch_add(1, Ordering::Relaxed) % i32::MAX.cast_unsigned() + 1;
        backend::key_data(process_id, rand::random(), &mut self.channel.outbox);
        Ok(())
    }

    /// Starts TLS if the client begins with a handshake, as libpq does with `sslnegotiation=direct`.
    async fn accept_direct_tls(&mut self) -> Result<bool, SessionError> {
        if self.channel.receive_with(Inbox::peek_byte).await?.tag != TLS_HANDSHAKE {
            return Ok(false);
        }
        let Some(tls) = &self.server.tls else {
            // The client could not read an error in the clear, so only the log says why.
            let failure =
                Failure::failed("the client began with TLS, but this sender has no --tls");
            return Err(SessionError::Broken(failure.into()));
        };
        self.channel.start_direct_tls(tls_connection(tls)?)?;
        Ok(true)
    }

    async fn read_startup(&mut self) -> Result<Vec<(String, String)>, SessionError> {
        // libpq may ask for GSS encryption and then for TLS before it starts.
        for _ in 0..3 {
            let frame = self.channel.receive_with(Inbox::take_untagged).await?;
            let offered_tls = self
                .server
                .tls
                .as_ref()
                .filter(|_| self.channel.tls().is_none());
            match (
                StartupPacket::decode(self.channel.inbox.body(&frame))?,
                offered_tls,
            ) {
                (StartupPacket::SslRequest, Some(tls)) => {
                    self.channel.outbox.raw(b"S");
                    self.channel.flush().await?;
                    self.channel.start_tls(tls_connection(tls)?)?;
                }
                (StartupPacket::SslRequest | StartupPacket::GssEncRequest, _) => {
                    self.channel.outbox.raw(b"N")
                }
                (StartupPacket::CancelRequest, _) => {
                    return Err(Break::Lost("a request to cancel was ignored".to_owned()).into());
                }
                (
                    StartupPacket::Startup {
                        minor_version,
                        mut parameters,
                    },
                    _,
                ) => {
                    let extensions: Vec<_> = parameters
                        .extract_if(.., |(name, _)| name.starts_with("_pq_."))
                        .collect();
                    if minor_version > 0 || !extensions.is_empty() {
                        let names: Vec<_> =
                            extensions.iter().map(|(name, _)| name.as_str()).collect();
                        backend::negotiate_version(&names, &mut self.channel.outbox);
                    }
                    return Ok(parameters);
                }
            }
        }
        Err(Violation("no start-up packet came".to_owned()).into())
    }

    async fn authenticate(&mut self, credentials: &Credentials) -> Result<(), SessionError> {
        let user = self.state.user.clone();
        let refuse = |error: ScramError| match error {
            ScramError::WrongPassword => ServerError::new(
                code::INVALID_PASSWORD,
                format_args!("{error} for user {}", quoted(&user)),
            ),
            _ => ServerError::new(code::PROTOCOL_VIOLATION, error),
        };
        let binding = self
            .server
            .tls
            .as_ref()
            .and_then(|tls| tls.end_point_hash.as_deref());
        let mut exchange = ServerExchange::new(credentials, binding);
        let offer = format!("{}\0\0", exchange.mechanisms().join("\0"));
        let first = self.ask_client(auth::SASL, offer.as_bytes()).await?;
        let mut fields = Reader(&first);
        let challenge = exchange
            .first(&fields.text()?, fields.value()?.unwrap_or_default())
            .map_err(refuse)?;
        let proof = self.ask_client(auth::SASL_CONTINUE, &challenge).await?;
        let signature = exchange.last(&proof).map_err(refuse)?;
        backend::authentication(auth::SASL_FINAL, &signature, &mut self.channel.outbox);
        Ok(())
    }

    /// Sends an authentication request, and returns the body of the client's answer.
    async fn ask_client(&mut self, code: u32, data: &[u8]) -> Result<Vec<u8>, SessionError> {
        backend::authentication(code, data, &mut self.channel.outbox);
        match self.channel.receive().await? {
            frame if frame.tag == frontend::PASSWORD => {
                Ok(self.channel.inbox.body(&frame).to_vec())
            }
            frame => Err(Violation::unexpected(frame.tag, "in place of a password").into()),
        }
    }

    fn choose_kind(&mut self, parameters: &[(String, String)]) -> Result<(), ServerError> {
        let replication = value_of(parameters, "replication").unwrap_or("false");
        self.state.kind = match guc::parse_bool(replication) {
            Some(true) => ConnectionKind::Physical,
            Some(false) => ConnectionKind::Sql,
            None if replication == "database" => ConnectionKind::Database,
            None => {
                let message = format!(
                    "invalid value for parameter \"replication\": {}",
                    quoted(replication)
                );
                return Err(ServerError::new(code::INVALID_VALUE, message));
            }
        };
        if self.state.kind == ConnectionKind::Database {
            let was_asked = &self.server.was_asked_for_a_database;
            was_asked.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        if self.state.kind != ConnectionKind::Sql && self.server.rows.is_some() {
            return Err(ServerError::new(
                code::NOT_SUPPORTED,
                "this sender was started with --rows, and serves only COPY; connect without \
                 replication",
            ));
        }
        let database = value_of(parameters, "database").filter(|name| !name.is_empty());
        self.state.database = database.unwrap_or(&self.state.user).to_owned();
        Ok(())
    }

    /// As in PostgreSQL, a parameter in the packet itself overrides one in its `options`.
    fn apply_startup_parameters(
        &mut self,
        parameters: &[(String, String)],
    ) -> Result<(), SessionError> {
        for (name, value) in
            settings_in_options(value_of(parameters, "options").unwrap_or_default())?
        {
            self.set(&name, Some(&value), Context::Backend)?;
        }
        let mut unknown = Vec::new();
        for (name, value) in parameters {
            match name.as_str() {
                "user" | "database" | "replication" | "options" => {}
                // The user cannot help what a driver adds by itself, perhaps for a fork of PostgreSQL.
                _ if guc::find(name).is_none() && !name.contains('.') => unknown.push(name),
                _ => self.set(name, Some(value), Context::Backend)?,
            }
        }
        if let Some(first) = unknown.first() {
            tracing::warn!(
                "ignoring {} of the start-up parameters that PostgreSQL would refuse, such as {}",
                unknown.len(),
                quoted(first)
            );
        }
        self.state.parameters.at_startup = self.state.parameters.current.clone();
        Ok(())
    }

    /// Counts the client against `max_connections`.
    fn admit(&self) -> Result<(), ServerError> {
        let (mut admitted, limit) = (self.server.admitted.lock(), self.server.max_connections);
        if admitted.len() >= limit as usize {
            return Err(ServerError::new(
                code::TOO_MANY_CONNECTIONS,
                format_args!("too many clients: max_connections is {limit}"),
            ));
        }
        admitted.push(self.handle.latch.clone());
        Ok(())
    }
}

fn value_of<'a>(parameters: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    let (_, value) = parameters.iter().rfind(|(name, _)| name == wanted)?;
    Some(value)
}

fn tls_connection(tls: &ServerTls) -> Result<rustls::ServerConnection, Break> {
    rustls::ServerConnection::new(Arc::clone(&tls.config))
        .map_err(|error| Break::Lost(error.to_string()))
}
