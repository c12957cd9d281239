//! The ways of logging in that a client goes along with.

use postgres_protocol::authentication::sasl::SCRAM_SHA_256;

use crate::protocol::conninfo::{AuthMethod, RequireAuth};
use crate::protocol::wire::backend::auth;
use crate::values::failure::{Failure, Result};

pub struct AuthPolicy {
    pub required: RequireAuth,
    pub has_password: bool,
}

impl AuthPolicy {
    /// Judges the server's first authentication request, before it is answered.
    pub fn check(&self, code: u32, data: &[u8]) -> Result<()> {
        let mut mechanisms = data.split(|&byte| byte == 0);
        let method = match code {
            auth::OK => AuthMethod::None,
            auth::CLEARTEXT => AuthMethod::Password,
            auth::MD5 => AuthMethod::Md5,
            auth::SASL if mechanisms.any(|name| name.starts_with(SCRAM_SHA_256.as_bytes())) => {
                AuthMethod::Scram
            }
            _ => {
                return Err(Failure::failed(
                    "the server asks for a way of logging in other than trust, password, MD5 or \
                     SCRAM",
                ));
            }
        };
        if !self.required.allows(method) {
            Err(Failure::failed(format_args!(
                "the server's authentication method is {method}, which require_auth does not allow"
            )))
        } else if method != AuthMethod::None && !self.has_password {
            Err(Failure::failed(
                "the server asks for a password; give it in ~/.pgpass, in PGPASSWORD or as \
                 password=...",
            ))
        } else {
            Ok(())
        }
    }
}
