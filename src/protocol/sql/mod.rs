//! The little SQL that the sender understands: settings, transaction blocks, and a few fixed queries.

mod queries;
mod tokens;

pub use queries::{Argument, Field, Query, Subject};
use tokens::{Token, tokenize};

use crate::protocol::wire::backend::{ServerError, code, quoted};
use crate::protocol::wire::rows::CopyFormat;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    /// Without a value it is `SET name TO DEFAULT`.
    Set {
        name: String,
        value: Option<String>,
    },
    Reset(String),
    ResetAll,
    Show(String),
    Select(Query),
    CopyOut(CopyFormat),
}

/// Reads statements that are separated by semicolons.
pub fn parse(text: &str) -> Result<Vec<Statement>, ServerError> {
    let unknown = || {
        let message = format!(
            "walsim has no database; of SQL it takes only SET, SHOW and the queries that barman, \
             wal-g and pgmoneta send before they stream, not {}",
            quoted(text.trim())
        );
        ServerError::new(code::NOT_SUPPORTED, message)
    };
    tokenize(text)?
        .split(|token| *token == Token::Symbol(';'))
        .filter(|tokens| !tokens.is_empty())
        .map(|tokens| Parser(tokens).statement().ok_or_else(unknown))
        .collect()
}

/// Reads the statements of a sender of rows, which has no WAL to answer queries about.
pub fn parse_for_copy(text: &str) -> Result<Vec<Statement>, ServerError> {
    let is_query = |statement: &Statement| matches!(statement, Statement::Select(_));
    match parse(text) {
        Ok(statements) if !statements.iter().any(is_query) => Ok(statements),
        _ => Ok(vec![Statement::CopyOut(CopyFormat::of_statement(text)?)]),
    }
}

/// The tokens of one statement that are still to be read.
struct Parser<'a>(&'a [Token]);

impl Parser<'_> {
    fn statement(mut self) -> Option<Statement> {
        let statement = if self.keywords("set") {
            self.set()?
        } else if self.keywords("reset all") || self.keywords("discard all") {
            Statement::ResetAll
        } else if self.keywords("reset") {
            Statement::Reset(self.parameter_name()?)
        } else if self.keywords("show") {
            Statement::Show(self.parameter_name()?)
        } else if self.keywords("begin") || self.keywords("start transaction") {
            // The modes of a transaction make no difference where there is no data.
            return Some(Statement::Begin);
        } else if self.keywords("commit") || self.keywords("end") {
            Statement::Commit
        } else if self.keywords("rollback") || self.keywords("abort") {
            Statement::Rollback
        } else {
            return Query::recognize(self.0).map(Statement::Select);
        };
        self.0.is_empty().then_some(statement)
    }

    fn set(&mut self) -> Option<Statement> {
        self.keywords("session");
        let name = if self.keywords("time zone") {
            "timezone".to_owned()
        } else if self.keywords("names") {
            "client_encoding".to_owned()
        } else {
            self.parameter_name()
                .filter(|_| self.keywords("to") || self.symbol('='))?
        };
        if self.keywords("default") {
            return Some(Statement::Set { name, value: None });
        }
        let mut values = vec![self.value()?];
        while self.symbol(',') {
            values.push(self.value()?);
        }
        if name == "search_path" {
            values = values.iter().map(|schema| quote_name(schema)).collect();
        }
        let value = Some(values.join(", "));
        Some(Statement::Set { name, value })
    }

    fn parameter_name(&mut self) -> Option<String> {
        if self.keywords("time zone") {
            return Some("timezone".to_owned());
        }
        if self.keywords("transaction isolation level") {
            return Some("transaction_isolation".to_owned());
        }
        let mut parts = Vec::new();
        while parts.is_empty() || self.symbol('.') {
            match self.0.split_off_first()? {
                Token::Word(part) | Token::QuotedName(part) => {
                    parts.push(part.to_ascii_lowercase())
                }
                _ => return None,
            }
        }
        Some(parts.join("."))
    }

    fn value(&mut self) -> Option<String> {
        let sign = if self.symbol('-') { "-" } else { "" };
        match self.0.split_off_first()? {
            Token::Number(digits) => Some(format!("{sign}{digits}")),
            Token::Word(text) | Token::QuotedName(text) | Token::Text(text) if sign.is_empty() => {
                Some(text.clone())
            }
            _ => None,
        }
    }

    /// Takes all of these words if they come next, or else nothing.
    fn keywords(&mut self, words: &str) -> bool {
        let words = words.split(' ').map(|word| Token::Word(word.to_owned()));
        self.take(&words.collect::<Vec<_>>())
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.take(&[Token::Symbol(symbol)])
    }

    fn take(&mut self, tokens: &[Token]) -> bool {
        let rest = self.0.strip_prefix(tokens);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }
}

fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
