//! The password that the sender asks its clients for.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::protocol::security::scram::random_password;
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Size, Spelling};

const VARIABLE: &str = "WALSIM_PASSWORD";
const LARGEST_FILE: Size = Size::kib(64);

/// The first line of a file, which may also be a pipe.
pub fn from_file(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE.bytes() + 1).read_to_end(&mut bytes))
        .or_refuse(format_args!("cannot read {}", path.display()))?;
    password_in(&bytes).map_err(|failure| failure.within(path.display()))
}

/// Unlike a file's, the variable's spaces are visible where it is set, so they count as part of the password.
pub fn from_environment() -> Result<Option<String>> {
    let Some(value) = std::env::var_os(VARIABLE) else {
        return Ok(None);
    };
    let password =
        first_line(value.as_encoded_bytes()).map_err(|failure| failure.within(VARIABLE))?;
    if password.trim() != password {
        tracing::warn!("{VARIABLE} starts or ends with white space, which clients must send too");
    }
    Ok(Some(password.to_owned()))
}

/// A new password, and a file with it that only this user can read. Dropping the file removes it.
pub fn make() -> Result<(String, NamedTempFile)> {
    let password = random_password();
    let file = NamedTempFile::with_prefix("walsim-password-")
        .and_then(|mut file| writeln!(file, "{password}").map(|()| file))
        .or_fail("cannot write a password in TMPDIR; give --password-file")?;
    Ok((password, file))
}

fn password_in(file: &[u8]) -> Result<String> {
    if Size::of(file) > LARGEST_FILE {
        return Err(Failure::input(format_args!(
            "it is over {}, too long for a password",
            LARGEST_FILE.spell()
        )));
    }
    let password = first_line(file)?;
    if password.trim() != password {
        return Err(Failure::input(format_args!(
            "the password starts or ends with white space; remove that, or put the password in \
             {VARIABLE} if you mean it"
        )));
    }
    Ok(password.to_owned())
}

fn first_line(bytes: &[u8]) -> Result<&str> {
    // UTF-16 has zero bytes, which no client can send in a password.
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| Failure::input("the password is not in UTF-8; save it as that"))?;
    let mut lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let password = lines.next().unwrap_or_default();
    if password.is_empty() {
        return Err(Failure::input("the password is empty on the first line"));
    }
    if lines.any(|line| !line.trim().is_empty()) {
        tracing::warn!("only the first line is the password; the other lines are ignored");
    }
    Ok(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_the_clean_password_or_names_what_is_wrong() {
        for file in ["a b", "a b\n", "a b\r\n\r\n", "a b\r", "\u{feff}a b\n"] {
            assert_eq!(password_in(file.as_bytes()).unwrap(), "a b", "{file:?}");
        }
        for (file, cause) in [
            (&b"secret \n"[..], "white space"),
            (b"\tsecret", "white space"),
            (b"secret\xc2\xa0\r\n", "white space"),
            (b"\nsecret", "empty"),
            (b"s\0e\0c\0", "UTF-8"),
            (b"\xff\xfes\0e\0c\0", "UTF-8"),
            (b"s\xe9cret", "UTF-8"),
            (&[b'x'; 70_000], "64KiB"),
        ] {
            let message = password_in(file).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
