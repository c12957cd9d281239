//! The attempts on one address, with and without TLS.

use std::sync::{Arc, OnceLock};

use super::{ConnectError, Connector};
use crate::protocol::conninfo::{ConnInfo, SslCertMode, SslMode, SslNegotiation, Target};
use crate::protocol::security::tls::{self, Offer};
use crate::values::failure::Failure;

/// Tries one address, with and without TLS as `sslmode` says.
pub async fn connect_to<C: Connector>(
    info: &ConnInfo,
    target: &Target,
    connector: &mut C,
) -> Result<C::Session, ConnectError> {
    let mut server = Server {
        info,
        target,
        connector,
        sent_certificate: Arc::default(),
    };
    let session = match (target, info.ssl_mode) {
        (Target::Unix(_), _) | (_, SslMode::Disable) => server.without_tls().await,
        (_, SslMode::Allow) => server.allow_tls().await,
        (_, SslMode::Prefer) => server.prefer_tls().await,
        (_, mode) => match server.with_tls().await? {
            TlsOutcome::LoggedIn(session) => Ok(session),
            TlsOutcome::Declined(_) => Err(ConnectError::Fatal(Failure::failed(format_args!(
                "the server has no TLS, which sslmode={mode} requires"
            )))),
        },
    }?;
    if info.tls.cert_mode == SslCertMode::Require && server.sent_certificate.get().is_none() {
        let cause =
            "sslcertmode=require, but the server let the user in without a client certificate";
        return Err(Failure::failed(cause).into());
    }
    Ok(session)
}

struct Server<'a, C> {
    info: &'a ConnInfo,
    target: &'a Target,
    connector: &'a mut C,
    /// Set once the latest attempt has sent a client certificate.
    sent_certificate: Arc<OnceLock<()>>,
}

enum TlsOutcome<C: Connector> {
    LoggedIn(C::Session),
    /// The server has no TLS, and waits for a login on this stream.
    Declined(C::Stream),
}

impl<C: Connector> Server<'_, C> {
    async fn without_tls(&mut self) -> Result<C::Session, ConnectError> {
        self.sent_certificate = Arc::default();
        let stream = self.connector.open(self.target).await?;
        self.connector.log_in(stream, self.target).await
    }

    async fn with_tls(&mut self) -> Result<TlsOutcome<C>, ConnectError> {
        match self.with_tls_offering(Offer::Verifiable).await {
            Err(ConnectError::Tls {
                is_mismatch: true, ..
            }) => self.with_tls_offering(Offer::AlsoUnverifiable).await,
            outcome => outcome,
        }
    }

    async fn with_tls_offering(&mut self, offer: Offer) -> Result<TlsOutcome<C>, ConnectError> {
        let mut stream = self.connector.open(self.target).await?;
        let answer = match self.info.tls.negotiation {
            SslNegotiation::Postgres => self.connector.request_tls(&mut stream).await?,
            SslNegotiation::Direct => b'S',
        };
        match answer {
            b'S' => {}
            b'N' => return Ok(TlsOutcome::Declined(stream)),
            _ => {
                let cause = "it does not answer as PostgreSQL does";
                return Err(ConnectError::Unavailable(cause.to_owned()));
            }
        }
        let tls = tls::client(self.info, self.target, offer)?;
        self.sent_certificate = Arc::clone(&tls.sent_certificate);
        let stream = self.connector.encrypt(stream, tls).await?;
        let session = self.connector.log_in(stream, self.target).await?;
        Ok(TlsOutcome::LoggedIn(session))
    }

    async fn allow_tls(&mut self) -> Result<C::Session, ConnectError> {
        let first = match self.without_tls().await {
            Err(error @ ConnectError::Rejected(_)) => error,
            outcome => return outcome,
        };
        match self.with_tls().await {
            Ok(TlsOutcome::LoggedIn(session)) => Ok(session),
            Ok(TlsOutcome::Declined(_)) => Err(first),
            Err(second) => Err(both(first, "with TLS", second)),
        }
    }

    async fn prefer_tls(&mut self) -> Result<C::Session, ConnectError> {
        let first = match self.with_tls().await {
            Ok(TlsOutcome::LoggedIn(session)) => return Ok(session),
            Ok(TlsOutcome::Declined(stream)) => {
                return self.connector.log_in(stream, self.target).await;
            }
            Err(error @ (ConnectError::Tls { .. } | ConnectError::Rejected(_))) => error,
            Err(error) => return Err(error),
        };
        let session = self
            .without_tls()
            .await
            .map_err(|second| both(first.clone(), "without TLS", second))?;
        tracing::warn!(
            "the connection to {} is NOT ENCRYPTED, which sslmode=prefer allows, although the \
             server offers TLS: {first}",
            self.target
        );
        Ok(session)
    }
}

/// Tells the causes of both attempts on a server. The second decides what is tried next.
fn both(first: ConnectError, how: &str, second: ConnectError) -> ConnectError {
    if first == second {
        return second;
    }
    let message = format!("{first}; then, {how}, {second}");
    match second {
        ConnectError::Rejected(_) => ConnectError::Rejected(message),
        ConnectError::Fatal(failure) => ConnectError::Fatal(Failure { message, ..failure }),
        _ => ConnectError::Unavailable(message),
    }
}
