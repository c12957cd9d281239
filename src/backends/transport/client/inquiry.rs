//! A probe's questions to a stand-alone sender.

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::Dial;
use super::login::{self, Purpose};
use super::session::{Session, SessionError};
use crate::backends::transport::Socket;
use crate::backends::transport::probe::{HOST, SAMPLES, SenderHost, SenderSample};
use crate::protocol::conninfo::ConnInfo;
use crate::replication::streaming::Break;
use crate::values::failure::{Context, Failure, Result};

pub struct Inquiry<S>(Session<S>);

impl<S: Socket> Inquiry<S> {
    /// `conninfo` must name a stream. A real server is refused before it is asked anything.
    pub async fn open(conninfo: &ConnInfo, dial: &mut impl Dial<Socket = S>) -> Result<Self> {
        let session = login::connect(conninfo, Purpose::Replication, dial).await;
        let session = session.map_err(|reason| failure(reason.into()))?;
        if !session.is_walsim {
            session.terminate();
            return Err(Failure::input(
                "the server is not a `walsim sender`; start one on the primary's host, on a port \
                 of its own",
            ));
        }
        Ok(Self(session))
    }

    pub async fn host(&mut self) -> Result<SenderHost> {
        self.show(HOST, "the sender is too old for a probe").await
    }

    pub async fn samples(&mut self) -> Result<Vec<SenderSample>> {
        self.show(SAMPLES, "the sender has no samples of the stream")
            .await
    }

    /// Times one small question and its answer.
    pub async fn round_trip(&mut self) -> Result<Duration> {
        let asked = Instant::now();
        let answer = self.0.query_value("SHOW server_encoding").await;
        answer.map(|_| asked.elapsed()).map_err(failure)
    }

    pub fn close(self) {
        self.0.terminate();
    }

    async fn show<T: DeserializeOwned>(&mut self, name: &str, if_refused: &str) -> Result<T> {
        match self.0.query_value(&format!("SHOW {name}")).await {
            Ok(text) => serde_json::from_str(&text).or_fail(format_args!(
                "cannot read the sender's {name}; run the same walsim at both ends"
            )),
            Err(SessionError::Server(error)) => Err(Failure::failed(error).within(if_refused)),
            Err(error) => Err(failure(error)),
        }
    }
}

fn failure(error: SessionError) -> Failure {
    match error {
        SessionError::Other(Break::Fatal(failure)) => failure,
        other => Failure::failed(other),
    }
}
