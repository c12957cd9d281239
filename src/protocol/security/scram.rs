//! The server's half of SCRAM-SHA-256 (RFC 5802, RFC 7677), with or without channel binding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::digest::CtOutput;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

const MECHANISM: &str = "SCRAM-SHA-256";
const MECHANISM_WITH_BINDING: &str = "SCRAM-SHA-256-PLUS";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ScramError {
    #[error("password authentication failed")]
    WrongPassword,
    #[error("the client chose a SASL mechanism that was not offered")]
    UnknownMechanism,
    #[error(
        "the client was not told that this server has channel binding; something between them \
         removed the offer"
    )]
    BindingOfferRemoved,
    #[error(
        "SCRAM channel binding check failed: the client saw another certificate than this server's"
    )]
    BindingMismatch,
    #[error("malformed SCRAM message: {0}")]
    Malformed(&'static str),
}

type Result<T> = std::result::Result<T, ScramError>;

/// What a server keeps of a password. Deriving it is slow on purpose, so do it once.
#[derive(Clone)]
pub struct Credentials {
    iterations: String,
    salt: String,
    stored_key: [u8; 32],
    server_key: [u8; 32],
}

impl Credentials {
    pub fn new(password: &[u8]) -> Self {
        let verifier = postgres_protocol::password::scram_sha_256(password);
        Self::from_verifier(&verifier)
            .expect("postgres-protocol writes verifiers as pg_authid holds them")
    }

    /// `SCRAM-SHA-256$iterations:salt$stored key:server key`
    fn from_verifier(verifier: &str) -> Option<Self> {
        let mut parts = verifier.split(['$', ':']).skip(1);
        Some(Self {
            iterations: parts.next()?.to_owned(),
            salt: parts.next()?.to_owned(),
            stored_key: decode_key(parts.next()?)?,
            server_key: decode_key(parts.next()?)?,
        })
    }
}

/// A password of 128 random bits that needs no quoting anywhere.
pub fn random_password() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// One client's attempt to log in: call [`first`](Self::first), then [`last`](Self::last).
pub struct ServerExchange {
    credentials: Credentials,
    /// The hash of the server's certificate, if the connection has TLS.
    binding: Option<Vec<u8>>,
    server_nonce: String,
    challenge: Option<Challenge>,
}

struct Challenge {
    /// The first two attributes that the client's final message must have.
    binding: String,
    nonce: String,
    /// The messages so far, which both sides sign.
    transcript: String,
}

impl ServerExchange {
    pub fn new(credentials: &Credentials, binding: Option<&[u8]>) -> Self {
        let server_nonce = BASE64.encode(rand::random::<[u8; 18]>());
        Self {
            credentials: credentials.clone(),
            binding: binding.map(<[u8]>::to_vec),
            server_nonce,
            challenge: None,
        }
    }

    /// The mechanisms to offer, with the better one first.
    pub fn mechanisms(&self) -> &'static [&'static str] {
        match self.binding {
            Some(_) => &[MECHANISM_WITH_BINDING, MECHANISM],
            None => &[MECHANISM],
        }
    }

    /// Answers the client's first message.
    pub fn first(&mut self, mechanism: &str, client_first: &[u8]) -> Result<Vec<u8>> {
        let message =
            str::from_utf8(client_first).map_err(|_| ScramError::Malformed("it is not UTF-8"))?;
        let (header, bound_to) = match (mechanism, &self.binding) {
            (MECHANISM_WITH_BINDING, Some(hash)) => ("p=tls-server-end-point,,", hash.as_slice()),
            // With `y`, a client says that it could bind but believes that the server cannot.
            (MECHANISM, Some(_)) if message.starts_with('y') => {
                return Err(ScramError::BindingOfferRemoved);
            }
            (MECHANISM, _) if message.starts_with('y') => ("y,,", &[][..]),
            (MECHANISM, _) => ("n,,", &[][..]),
            _ => return Err(ScramError::UnknownMechanism),
        };
        let bare = message.strip_prefix(header).ok_or(ScramError::Malformed(
            "its channel binding does not fit the mechanism, or it has an authorization identity",
        ))?;
        // The name in it is ignored, as in PostgreSQL: the start-up packet has given one.
        let nonce = bare
            .strip_prefix("n=")
            .and_then(|rest| rest.split(',').nth(1)?.strip_prefix("r="));
        let nonce = nonce
            .filter(|nonce| !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or(ScramError::Malformed("it lacks a name or a nonce"))?;
        let nonce = format!("r={nonce}{}", self.server_nonce);
        let reply = format!(
            "{nonce},s={},i={}",
            self.credentials.salt, self.credentials.iterations
        );
        self.challenge = Some(Challenge {
            binding: format!(
                "c={}",
                BASE64.encode([header.as_bytes(), bound_to].concat())
            ),
            nonce,
            transcript: format!("{bare},{reply}"),
        });
        Ok(reply.into_bytes())
    }

    /// Checks the client's proof, and proves in return that the server knows the password.
    pub fn last(&mut self, client_final: &[u8]) -> Result<Vec<u8>> {
        let challenge = self
            .challenge
            .take()
            .ok_or(ScramError::Malformed("it is out of turn"))?;
        let message =
            str::from_utf8(client_final).map_err(|_| ScramError::Malformed("it is not UTF-8"))?;
        let mut attributes = message.split(',');
        if attributes.next() != Some(&challenge.binding) {
            return Err(ScramError::BindingMismatch);
        }
        if attributes.next() != Some(&challenge.nonce) {
            return Err(ScramError::Malformed("its nonce has changed"));
        }
        let (signed, proof) = message
            .rsplit_once(",p=")
            .and_then(|(signed, proof)| Some((signed, decode_key(proof)?)))
            .ok_or(ScramError::Malformed("it lacks a proof"))?;
        let transcript = format!("{},{signed}", challenge.transcript);
        let signature = sign(&self.credentials.stored_key, &transcript);
        let client_key: [u8; 32] = std::array::from_fn(|index| proof[index] ^ signature[index]);
        // `CtOutput` compares in constant time.
        let stored_key = CtOutput::<Sha256>::new(self.credentials.stored_key.into());
        if CtOutput::new(Sha256::digest(client_key)) != stored_key {
            return Err(ScramError::WrongPassword);
        }
        Ok(format!(
            "v={}",
            BASE64.encode(sign(&self.credentials.server_key, &transcript))
        )
        .into_bytes())
    }
}

fn sign(key: &[u8; 32], text: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

fn decode_key(text: &str) -> Option<[u8; 32]> {
    BASE64.decode(text).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};

    use super::*;

    /// Runs a client up to its final message.
    fn challenge(
        server: &mut ServerExchange,
        password: &str,
        binding: ChannelBinding,
    ) -> ScramSha256 {
        let mut client = ScramSha256::new(password.as_bytes(), binding);
        let reply = server.first(MECHANISM, client.message()).unwrap();
        client.update(&reply).unwrap();
        client
    }

    #[test]
    fn both_sides_accept_the_right_password() {
        // SASLprep drops the soft hyphen.
        let credentials = Credentials::new("pen\u{ad}cil".as_bytes());
        for binding in [ChannelBinding::unsupported(), ChannelBinding::unrequested()] {
            let mut server = ServerExchange::new(&credentials, None);
            let mut client = challenge(&mut server, "pencil", binding);
            let reply = server.last(client.message()).unwrap();
            client.finish(&reply).unwrap();
        }
    }

    #[test]
    fn a_wrong_password_and_a_repeated_proof_are_refused() {
        let credentials = Credentials::new(b"pencil");
        let mut server = ServerExchange::new(&credentials, None);
        let wrong = challenge(&mut server, "pen", ChannelBinding::unsupported());
        assert_eq!(
            server.last(wrong.message()).unwrap_err(),
            ScramError::WrongPassword
        );

        let mut client = ScramSha256::new(b"pencil", ChannelBinding::unsupported());
        let [mut server, mut other] = [(); 2].map(|()| ServerExchange::new(&credentials, None));
        other.first(MECHANISM, client.message()).unwrap();
        let reply = server.first(MECHANISM, client.message()).unwrap();
        client.update(&reply).unwrap();
        assert!(
            other
                .last(client.message())
                .unwrap_err()
                .to_string()
                .contains("nonce")
        );
        server.last(client.message()).unwrap();
        assert!(
            server
                .last(client.message())
                .unwrap_err()
                .to_string()
                .contains("out of turn")
        );
    }

    #[test]
    fn channel_binding_fails_through_another_certificate_or_without_its_offer() {
        let credentials = Credentials::new(b"pencil");
        let log_in = |mechanism, binding| {
            let mut server = ServerExchange::new(&credentials, Some(b"ours"));
            let mut client = ScramSha256::new(b"pencil", binding);
            client
                .update(&server.first(mechanism, client.message())?)
                .unwrap();
            server
                .last(client.message())
                .map(|signature| client.finish(&signature).unwrap())
        };
        let bound_to = |hash: &[u8]| ChannelBinding::tls_server_end_point(hash.to_vec());
        assert_eq!(log_in(MECHANISM_WITH_BINDING, bound_to(b"ours")), Ok(()));
        assert_eq!(log_in(MECHANISM, ChannelBinding::unsupported()), Ok(()));
        assert_eq!(
            log_in(MECHANISM_WITH_BINDING, bound_to(b"theirs")),
            Err(ScramError::BindingMismatch)
        );
        assert_eq!(
            log_in(MECHANISM, ChannelBinding::unrequested()),
            Err(ScramError::BindingOfferRemoved)
        );
        assert!(log_in(MECHANISM_WITH_BINDING, ChannelBinding::unsupported()).is_err());
    }

    #[test]
    fn malformed_openings_are_refused() {
        let credentials = Credentials::new(b"pencil");
        for message in [
            "",
            "né",
            "n,,",
            "n,,n=,r=",
            "n,a=x,n=,r=a",
            "p=tls-unique,,n=,r=a",
            "n,,m=x,n=,r=a",
        ] {
            assert!(
                ServerExchange::new(&credentials, None)
                    .first(MECHANISM, message.as_bytes())
                    .is_err(),
                "{message}"
            );
        }
    }
}
