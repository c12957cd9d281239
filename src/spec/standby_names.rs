//! `synchronous_standby_names`, in PostgreSQL's syntax.
//!
//! The forms are `ANY n (names)`, `FIRST n (names)`, `n (names)`, which means `FIRST`, and a bare list of
//! names, which means `FIRST 1`. A name is an identifier, a number, `*`, or any text in double quotes.
//! Names match in any letter case, even in quotes.

use crate::replication::primary::SyncMethod;
use crate::values::units::{BadValue, Spelling};

pub const ANY_STANDBY: &str = "*";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SynchronousStandbyNames {
    /// The first standby that streams from the primary.
    Auto,
    /// PostgreSQL's empty string, with which commits wait for no standby.
    None,
    List(StandbyList),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StandbyList {
    pub method: SyncMethod,
    pub count: u32,
    pub names: Vec<String>,
}

impl StandbyList {
    /// The place of the first entry that matches `name`.
    pub fn priority_of(&self, name: &str) -> Option<usize> {
        let matches = |entry: &String| entry == ANY_STANDBY || entry.eq_ignore_ascii_case(name);
        self.names.iter().position(matches)
    }

    /// Without the keyword, which is how version 9.6 spells `FIRST`.
    pub fn count_and_names(&self) -> String {
        let name = |name: &String| match tokens(name).as_deref() {
            Some([Token::Name(bare) | Token::Number(bare)]) if bare == name => name.clone(),
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        let names: Vec<_> = self.names.iter().map(name).collect();
        format!("{} ({})", self.count, names.join(", "))
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Keyword(SyncMethod),
    Name(String),
    Number(String),
    Mark(char),
}

/// None if a quote is left open.
fn tokens(text: &str) -> Option<Vec<Token>> {
    let starts_name = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let (mut letters, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = letters.next() {
        let mut word = |continues: &dyn Fn(char) -> bool| -> String {
            let rest = std::iter::from_fn(|| letters.next_if(|&c| continues(c)));
            [first].into_iter().chain(rest).collect()
        };
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '*' => Token::Name(ANY_STANDBY.to_owned()),
            '0'..='9' => Token::Number(word(&|c| c.is_ascii_digit())),
            '"' => {
                let mut name = String::new();
                loop {
                    match letters.next()? {
                        '"' if letters.next_if_eq(&'"').is_none() => break Token::Name(name),
                        letter => name.push(letter),
                    }
                }
            }
            _ if starts_name(first) => {
                let word = word(&|c| starts_name(c) || c.is_ascii_digit() || c == '$');
                SyncMethod::parse(&word).map_or(Token::Name(word), Token::Keyword)
            }
            mark => Token::Mark(mark),
        });
    }
    Some(tokens)
}

fn list(tokens: &[Token]) -> Option<StandbyList> {
    use Token::{Keyword, Mark, Name, Number};
    let (method, count, names) = match tokens {
        [
            Keyword(method),
            Number(count),
            Mark('('),
            names @ ..,
            Mark(')'),
        ] => (*method, count.parse().ok()?, names),
        [Number(count), Mark('('), names @ .., Mark(')')] => {
            (SyncMethod::First, count.parse().ok()?, names)
        }
        names => (SyncMethod::First, 1, names),
    };
    let name = |entry: &[Token]| match entry {
        [Name(name) | Number(name)] => Some(name.clone()),
        _ => None,
    };
    let names = names.split(|token| *token == Mark(',')).map(name);
    Some(StandbyList {
        method,
        count,
        names: names.collect::<Option<_>>()?,
    })
}

impl Spelling for SynchronousStandbyNames {
    fn parse(text: &str) -> Result<Self, BadValue> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => return Ok(Self::Auto),
            "" | "none" => return Ok(Self::None),
            _ => {}
        }
        let tokens =
            tokens(text).ok_or_else(|| BadValue::new(text, "leaves a double quote open"))?;
        match list(&tokens) {
            Some(list) if list.count > 0 => Ok(Self::List(list)),
            Some(_) => Err(BadValue::new(
                text,
                "must wait for at least 1 standby; write none to wait for no standby",
            )),
            None => Err(BadValue::new(
                text,
                "is not like ANY 1 (a, b), FIRST 1 (a, b) or a, b; a name with a hyphen, a dot or \
                 a space needs double quotes",
            )),
        }
    }

    fn spell(&self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::None => "none".to_owned(),
            Self::List(list) => format!("{} {}", list.method, list.count_and_names()),
        }
    }
}

/// Splits a sweep's list of values. A comma between names belongs to the value.
pub fn split_values(text: &str) -> Vec<&str> {
    let (mut values, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        let value = text[start..comma].trim();
        let is_whole = match SynchronousStandbyNames::parse(value) {
            Ok(SynchronousStandbyNames::List(_)) => value.ends_with(')'),
            Ok(_) => !value.is_empty(),
            Err(_) => false,
        };
        if is_whole {
            values.push(value);
            start = comma + 1;
        }
    }
    values.push(&text[start..]);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_postgresqls_has_one_spelling() {
        for (text, spelling) in [
            ("a, B", "FIRST 1 (a, B)"),
            ("2(a,b,3)", "FIRST 2 (a, b, 3)"),
            ("first 1 (*)", "FIRST 1 (*)"),
            (
                "Any\t2 (\"us-east\", \"any\", \"plain\")",
                "ANY 2 (\"us-east\", \"any\", plain)",
            ),
            ("\"a\"\"b\"", "FIRST 1 (\"a\"\"b\")"),
            ("anyone, first_1$", "FIRST 1 (anyone, first_1$)"),
            ("", "none"),
        ] {
            let parsed = SynchronousStandbyNames::parse(text).unwrap();
            assert_eq!(parsed.spell(), spelling);
            assert_eq!(SynchronousStandbyNames::parse(spelling), Ok(parsed));
        }
    }

    #[test]
    fn what_postgresql_refuses_is_refused() {
        for text in [
            "ANY (a)",
            "ANY 0 (a)",
            "ANY 1 ()",
            "ANY 1 (a",
            "a,",
            "a b",
            "us-east",
            "any",
            "\"a",
            "(a)",
            "1a",
        ] {
            assert!(SynchronousStandbyNames::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_comma_after_a_whole_value_makes_a_list() {
        assert_eq!(split_values("a, b"), ["a, b"]);
        assert_eq!(
            split_values("none,ANY 1 (a, \"),\"),2 (a, b)"),
            ["none", "ANY 1 (a, \"),\")", "2 (a, b)"]
        );
    }
}
