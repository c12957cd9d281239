//! libpq's keywords, their environment variables, and which of them walsim obeys.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{service, syntax};
use crate::values::failure::{Failure, Result};
use crate::values::units::Spelling;

#[derive(PartialEq)]
enum Support {
    Full,
    /// Any value is taken, because none would change what libpq does on a connection that walsim can make.
    NoEffect,
    /// The values that ask for what walsim does anyway.
    Only(&'static [&'static str]),
}
use Support::{Full, NoEffect, Only};

struct Keyword {
    name: &'static str,
    variable: Option<&'static str>,
    support: Support,
}

/// An empty `variable` means that the keyword has none.
const fn keyword(name: &'static str, variable: &'static str, support: Support) -> Keyword {
    let variable = if variable.is_empty() {
        None
    } else {
        Some(variable)
    };
    Keyword {
        name,
        variable,
        support,
    }
}

#[rustfmt::skip]
const KEYWORDS: &[Keyword] = &[
    keyword("host", "PGHOST", Full),
    keyword("hostaddr", "PGHOSTADDR", Full),
    keyword("port", "PGPORT", Full),
    keyword("dbname", "PGDATABASE", Full),
    keyword("user", "PGUSER", Full),
    keyword("password", "PGPASSWORD", Full),
    keyword("passfile", "PGPASSFILE", Full),
    keyword("service", "PGSERVICE", Full),
    keyword("servicefile", "PGSERVICEFILE", Full),
    keyword("options", "PGOPTIONS", Full),
    keyword("application_name", "PGAPPNAME", Full),
    keyword("fallback_application_name", "", Full),
    keyword("connect_timeout", "PGCONNECT_TIMEOUT", Full),
    keyword("target_session_attrs", "PGTARGETSESSIONATTRS", Full),
    keyword("load_balance_hosts", "PGLOADBALANCEHOSTS", Full),
    keyword("keepalives", "", Full),
    keyword("keepalives_idle", "", Full),
    keyword("keepalives_interval", "", Full),
    keyword("keepalives_count", "", Full),
    keyword("tcp_user_timeout", "", Full),
    keyword("requirepeer", "PGREQUIREPEER", Full),
    keyword("require_auth", "PGREQUIREAUTH", Full),
    keyword("channel_binding", "PGCHANNELBINDING", Full),
    keyword("sslmode", "PGSSLMODE", Full),
    keyword("sslnegotiation", "PGSSLNEGOTIATION", Full),
    keyword("sslrootcert", "PGSSLROOTCERT", Full),
    keyword("sslcrl", "PGSSLCRL", Full),
    keyword("sslcrldir", "PGSSLCRLDIR", Full),
    keyword("sslcert", "PGSSLCERT", Full),
    keyword("sslkey", "PGSSLKEY", Full),
    keyword("sslcertmode", "PGSSLCERTMODE", Full),
    keyword("sslsni", "PGSSLSNI", Full),
    keyword("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Full),
    keyword("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Full),
    // WAL has no encoding, and walsim prints UTF-8.
    keyword("client_encoding", "", NoEffect),
    // Version 10 writes sslcompression=1, which OpenSSL has not obeyed by default since 1.1.0.
    keyword("sslcompression", "", NoEffect),
    // libpq dropped these two in version 14, and had long ignored them.
    keyword("authtype", "", NoEffect),
    keyword("tty", "", NoEffect),
    // These matter only for an encrypted key, GSSAPI or OAuth, each of which fails with its own error.
    keyword("sslpassword", "", NoEffect),
    keyword("krbsrvname", "", NoEffect),
    keyword("gsslib", "", NoEffect),
    keyword("gssdelegation", "", NoEffect),
    keyword("oauth_issuer", "", NoEffect),
    keyword("oauth_client_id", "", NoEffect),
    keyword("oauth_client_secret", "", NoEffect),
    keyword("oauth_scope", "", NoEffect),
    keyword("replication", "", Only(&["true", "on", "yes", "1"])),
    keyword("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    keyword("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"])),
    keyword("max_protocol_version", "PGMAXPROTOCOLVERSION", Only(&["3.0", "3.2", "latest"])),
    keyword("sslkeylogfile", "", Only(&[])),
    keyword("scram_client_key", "", Only(&[])),
    keyword("scram_server_key", "", Only(&[])),
];

/// The value of each keyword: from the string, else from its service, else from the environment.
pub struct Values(HashMap<&'static str, String>);

impl Values {
    pub fn read(
        text: &str,
        environment: &dyn Fn(&str) -> Option<String>,
        home: Option<&Path>,
    ) -> Result<Self> {
        let mut values = Self(HashMap::new());
        for (name, value) in syntax::pairs(text)? {
            // requiressl is the spelling that came before sslmode.
            let (name, value) = match name.as_str() {
                "requiressl" if value.starts_with('1') => ("sslmode", "require".to_owned()),
                "requiressl" => ("sslmode", "prefer".to_owned()),
                name => (name, value),
            };
            let keyword = find(name, text)?;
            values.0.insert(keyword.name, value);
        }
        // A later value overrides an earlier one, so only the last is checked.
        for keyword in KEYWORDS {
            keyword.check(values.get(keyword.name).unwrap_or_default(), None)?;
        }
        values.add_service(environment, home)?;
        for keyword in KEYWORDS {
            if !values.0.contains_key(keyword.name)
                && let Some(value) = keyword.variable.and_then(environment)
            {
                keyword.check(&value, keyword.variable)?;
                values.0.insert(keyword.name, value);
            }
        }
        if environment("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            values.0.entry("sslmode").or_insert("require".to_owned());
        }
        Ok(values)
    }

    fn add_service(
        &mut self,
        environment: &dyn Fn(&str) -> Option<String>,
        home: Option<&Path>,
    ) -> Result<()> {
        let given = |name, variable| {
            let value = self.0.get(name).cloned().or_else(|| environment(variable));
            value.filter(|value| !value.is_empty())
        };
        let Some(name) = given("service", "PGSERVICE") else {
            return Ok(());
        };
        let named_file = given("servicefile", "PGSERVICEFILE").map(PathBuf::from);
        let files = service::files(
            named_file,
            home,
            environment("PGSYSCONFDIR").map(PathBuf::from),
        );
        for entry in service::look_up(&name, &files)? {
            let keyword = find(&entry.keyword, &entry.keyword)
                .and_then(|keyword| keyword.check(&entry.value, None).map(|()| keyword))
                .map_err(|failure| failure.within(&entry.place))?;
            self.0.entry(keyword.name).or_insert(entry.value);
        }
        Ok(())
    }

    /// An empty value means the default.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0
            .get(keyword)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn word<T: Spelling>(&self, keyword: &str, choices: &str) -> Result<Option<T>> {
        let word = self.get(keyword).map(T::parse).transpose();
        word.map_err(|_| Failure::input(format_args!("{keyword} must be {choices}")))
    }

    /// `what` describes a right value, for the error.
    pub fn integer(&self, keyword: &str, what: &str) -> Result<Option<i32>> {
        let number = self
            .get(keyword)
            .map(|text| text.trim().parse())
            .transpose();
        number.map_err(|_| Failure::input(format_args!("{keyword} must be {what}")))
    }

    /// Zero or less means the default.
    pub fn positive(&self, keyword: &str, what: &str) -> Result<Option<u32>> {
        let number = self.integer(keyword, what)?;
        Ok(number.filter(|&number| number > 0).map(i32::unsigned_abs))
    }

    pub fn seconds(&self, keyword: &str) -> Result<Option<Duration>> {
        let count = self.positive(keyword, "a whole number of seconds")?;
        Ok(count.map(|count| Duration::from_secs(count.into())))
    }
}

impl Keyword {
    /// `variable` is where the value came from, if it came from the environment.
    fn check(&self, value: &str, variable: Option<&str>) -> Result<()> {
        let name = self.name;
        // In `host= password=x` the host is `password=x`, and the next error would print it.
        let may_be_shown = name != "password" && self.support != NoEffect && variable.is_none();
        if may_be_shown && (value.contains("password=") || value.contains("://")) {
            return Err(Failure::input(format_args!(
                "the value of {name} holds another part of a connection string; separate keywords \
                 with spaces, write an empty value as '', and start a URI with postgresql://"
            )));
        }
        match self.support {
            Only(allowed)
                if !value.is_empty()
                    && !allowed.iter().any(|word| word.eq_ignore_ascii_case(value)) =>
            {
                Err(unsupported(name, variable, allowed))
            }
            _ => Ok(()),
        }
    }
}

/// `text` is what the name was read from.
fn find(name: &str, text: &str) -> Result<&'static Keyword> {
    let known = KEYWORDS.iter().find(|keyword| keyword.name == name);
    known.ok_or_else(|| unknown(name, text))
}

fn unknown(keyword: &str, text: &str) -> Failure {
    let names = KEYWORDS.iter().map(|known| known.name);
    let nearest = names
        .map(|name| (strsim::osa_distance(name, keyword), name))
        .min();
    let hint = match nearest {
        Some((..=2, name)) => format!("; did you mean {name}?"),
        _ => String::new(),
    };
    if text.contains('@') || text.to_lowercase().contains("pas") {
        Failure::input(format_args!(
            "a keyword is unknown (not shown: it may be part of a password){hint}"
        ))
    } else {
        Failure::input(format_args!("the keyword {keyword:?} is unknown{hint}"))
    }
}

fn unsupported(keyword: &str, variable: Option<&str>, allowed: &[&str]) -> Failure {
    let fix = variable.map_or_else(
        || "leave it out".to_owned(),
        |variable| format!("unset {variable}"),
    );
    Failure::input(match allowed {
        [] => format!("walsim does not support {keyword}; {fix}"),
        _ => format!(
            "walsim supports {keyword} only as {}; {fix}",
            allowed.join(" or ")
        ),
    })
}
