//! TCP's settings, which mean the same to the kernel and to the model.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::values::units::{BadValue, Size, Spelling, keywords};

/// The kernel holds these sizes in an `int`, and doubles some of them.
const BUFFER_SIZES: std::ops::RangeInclusive<Size> = Size::kib(4)..=Size(i32::MAX as u64);

keywords! {
    pub enum Congestion {
        Cubic = "cubic",
        Reno = "reno",
        Bbr = "bbr",
    }
}

/// What a socket does with the data. A sender's send buffer is sized, and a receiver's receive buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Sender,
    Receiver,
}

fn parse_buffer(text: &str) -> Result<Size, BadValue> {
    match Size::parse(text)? {
        size if BUFFER_SIZES.contains(&size) => Ok(size),
        _ => Err(BadValue::new(
            text,
            "is not a buffer that the kernel allows: from 4KiB to under 2GiB",
        )),
    }
}

/// The most that autotuning may grow a buffer to: the last number of `tcp_wmem` or `tcp_rmem`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BufferMax(pub Size);

impl Spelling for BufferMax {
    fn parse(text: &str) -> Result<Self, BadValue> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [least, initial, most] if Size::parse(least).and(Size::parse(initial)).is_ok() => {
                parse_buffer(most)
            }
            _ => parse_buffer(text),
        }
        .map(Self)
    }

    fn spell(&self) -> String {
        self.0.spell()
    }
}

/// `SO_SNDBUF` or `SO_RCVBUF`. Setting either turns the kernel's autotuning off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketBuffer {
    Auto,
    Fixed(Size),
    /// Set only if the new socket's buffer is smaller, as PostgreSQL does on Windows.
    AtLeast(Size),
}

impl SocketBuffer {
    /// The largest that the buffer can get. Linux doubles a request.
    pub fn ceiling(self, tuned: BufferMax) -> Size {
        match self {
            Self::Auto => tuned.0,
            Self::Fixed(size) => size + size,
            Self::AtLeast(size) => tuned.0.max(size + size),
        }
    }

    pub fn request(self, present: Size) -> Option<Size> {
        match self {
            Self::Auto => None,
            Self::Fixed(size) => Some(size),
            Self::AtLeast(size) => (present < size).then_some(size),
        }
    }
}

impl Spelling for SocketBuffer {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let word = |text: &str| text.trim().to_ascii_lowercase().replace('_', "-");
        match text.split_once(':') {
            None if word(text) == "auto" => Ok(Self::Auto),
            None => parse_buffer(text).map(Self::Fixed),
            Some((prefix, size)) if word(prefix) == "at-least" => {
                parse_buffer(size).map(Self::AtLeast)
            }
            Some(_) => Err(BadValue::new(
                text,
                "is not auto, a size, or at-least: and a size",
            )),
        }
    }

    fn spell(&self) -> String {
        match self {
            Self::Auto => "auto".to_owned(),
            Self::Fixed(size) => size.spell(),
            Self::AtLeast(size) => format!("at-least:{}", size.spell()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TcpSettings {
    pub congestion: Congestion,
    pub tcp_wmem: BufferMax,
    pub tcp_rmem: BufferMax,
    pub sndbuf: SocketBuffer,
    pub rcvbuf: SocketBuffer,
    pub nodelay: bool,
    pub slow_start_after_idle: bool,
    /// Only a receiver's socket has it.
    pub user_timeout: Option<Duration>,
}

impl TcpSettings {
    /// What every Linux kernel can do.
    pub const PLAIN: Self = Self {
        congestion: Congestion::Reno,
        tcp_wmem: BufferMax(Size::mib(4)),
        tcp_rmem: BufferMax(Size::mib(6)),
        sndbuf: SocketBuffer::Auto,
        rcvbuf: SocketBuffer::Auto,
        nodelay: true,
        slow_start_after_idle: true,
        user_timeout: None,
    };

    /// Whether the two differ only in what a receiver uses.
    pub fn sends_like(&self, other: &Self) -> bool {
        Self {
            tcp_rmem: other.tcp_rmem,
            rcvbuf: other.rcvbuf,
            user_timeout: other.user_timeout,
            ..*self
        } == *other
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn buffers_are_spelled_as_people_write_them() {
        for text in [
            "4096 16384 4194304",
            "4096\t16384\t4194304",
            "4 MiB",
            "4k 16k 4M",
        ] {
            assert_eq!(
                BufferMax::parse(text),
                Ok(BufferMax(Size::mib(4))),
                "{text}"
            );
        }
        assert_eq!(
            SocketBuffer::parse("At_Least: 32k").unwrap().spell(),
            "at-least:32KiB"
        );
        for text in ["0", "2GiB", "at-most:32k", "4096 16384"] {
            assert!(
                SocketBuffer::parse(text).is_err() && BufferMax::parse(text).is_err(),
                "{text}"
            );
        }
    }
}
