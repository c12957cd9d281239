//! Recognises how a file is compressed, and unpacks it.
//!
//! The content decides, because barman and many archive commands compress without renaming.

use std::cell::Cell;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;
use std::rc::Rc;

use super::range::FileRange;
use super::unpack::unsupported;
use crate::wal::{LONG_HEADER, PageHeader, is_zero};

/// Enough for a dictionary of 128MiB, which is also zstd's own limit for a window. `xz -9` needs half.
/// Both take memory only as they unpack.
const LZMA_MEMORY_KIB: u32 = 129 << 10;
/// The first byte of an extension of brotli whose window may be 1GiB.
const BROTLI_LARGE_WINDOW: u8 = 0x11;
const INPUT_BUFFER: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Bzip2,
    Lz4,
    Zstd,
    Xz,
    /// The format before xz, which wal-g writes.
    Lzma,
    Snappy,
    Brotli,
}

impl Compression {
    /// `None` for a file that is stored as it is. A format that cannot be unpacked is an error.
    pub fn detect(path: &Path, bytes: &FileRange) -> io::Result<Option<Self>> {
        let mut start = [0; LONG_HEADER];
        let count = bytes.read_padded(0, &mut start)?;
        let start = &start[..count];
        if let Some(format) = unsupported_format(start) {
            return Err(unsupported(format));
        }
        if is_segment_start(start) || is_zero(start) {
            return Ok(None);
        }
        // Brotli alone has no magic number. It is known by its suffix, or by unpacking into WAL or text.
        let is_brotli = || {
            let mut unpacked = Vec::new();
            let read = Self::Brotli
                .decoder(bytes)
                .and_then(|decoder| decoder.take(LONG_HEADER as u64).read_to_end(&mut unpacked));
            read.is_ok() && (is_segment_start(&unpacked) || is_text(&unpacked))
        };
        let has_brotli_suffix = path
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("br"));
        match Self::from_magic(start) {
            Some(compression) => Ok(Some(compression)),
            None if is_text(start) => Ok(None),
            None if has_brotli_suffix => Ok(Some(Self::Brotli)),
            None => Ok(is_brotli().then_some(Self::Brotli)),
        }
    }

    pub fn from_magic(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1F, 0x8B, ..] => Self::Gzip,
            [b'B', b'Z', b'h', ..] => Self::Bzip2,
            [0x04, 0x22, 0x4D, 0x18, ..] => Self::Lz4,
            // The second is a skippable frame, which pzstd begins with.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50, 0x2A, 0x4D, 0x18, ..] => Self::Zstd,
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [0x5D, 0, 0, ..] => Self::Lzma,
            [0xFF, 6, 0, 0, b's', b'N', b'a', b'P', b'p', b'Y', ..] => Self::Snappy,
            _ => return None,
        })
    }

    /// A file that ends too early gives [`ErrorKind::UnexpectedEof`], whatever the format.
    pub fn decoder(self, bytes: &FileRange) -> io::Result<impl Read + '_> {
        let input_ended = Rc::new(Cell::new(false));
        let input = NoteEnd {
            inner: bytes.reader(),
            ended: input_ended.clone(),
        };
        let input = BufReader::with_capacity(INPUT_BUFFER, input);
        let inner: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(
                input,
                true,
                LZMA_MEMORY_KIB,
            )),
            Self::Lzma => Box::new(
                lzma_rust2::LzmaReader::new_mem_limit(input, LZMA_MEMORY_KIB, None)
                    .map_err(name_limit)?,
            ),
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(input)),
            Self::Brotli => {
                let mut first = [0];
                bytes.read_padded(0, &mut first)?;
                if first == [BROTLI_LARGE_WINDOW] {
                    return Err(unsupported(
                        "it has brotli's large window; give walsim an unpacked copy",
                    ));
                }
                Box::new(brotli_decompressor::Decompressor::new(input, INPUT_BUFFER))
            }
        };
        Ok(Decoder {
            compression: self,
            inner,
            input_ended,
            is_between_frames: false,
        })
    }
}

/// The content of a file, unpacked if it is compressed.
pub fn content<'a>(
    bytes: &'a FileRange,
    compression: Option<Compression>,
) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match compression {
        Some(compression) => Box::new(compression.decoder(bytes)?),
        None => Box::new(bytes.reader()),
    })
}

fn unsupported_format(start: &[u8]) -> Option<&'static str> {
    const FORMATS: [(&[u8], &str); 6] = [
        (
            b"Salted__",
            "it is encrypted, as by pgBackRest or OpenSSL; give walsim a decrypted copy",
        ),
        (
            b"-----BEGIN PGP",
            "it is encrypted with OpenPGP; give walsim a decrypted copy",
        ),
        (
            b"age-encryption.org",
            "it is encrypted with age; give walsim a decrypted copy",
        ),
        (
            b"\x89LZO",
            "it is compressed with lzop; give walsim an unpacked copy",
        ),
        (
            b"LZIP",
            "it is compressed with lzip; give walsim an unpacked copy",
        ),
        (
            b"PK\x03\x04",
            "it is a zip file; give walsim an unpacked copy",
        ),
    ];
    let found = FORMATS.iter().find(|(magic, _)| start.starts_with(magic));
    found.map(|&(_, reason)| reason)
}

fn is_segment_start(start: &[u8]) -> bool {
    start
        .first_chunk()
        .is_some_and(|header| PageHeader::decode(header).identity().is_some())
}

pub fn is_text(bytes: &[u8]) -> bool {
    let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    !bytes.is_empty() && bytes.iter().all(is_printable)
}

/// Notes when a decoder asks for more input than the file has.
struct NoteEnd<R> {
    inner: R,
    ended: Rc<Cell<bool>>,
}

impl<R: Read> Read for NoteEnd<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(out)?;
        self.ended.set(count == 0);
        Ok(count)
    }
}

struct Decoder<'a> {
    compression: Compression,
    inner: Box<dyn Read + 'a>,
    input_ended: Rc<Cell<bool>>,
    is_between_frames: bool,
}

impl Read for Decoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.inner.read(out);
            let stopped_lz4 =
                self.compression == Compression::Lz4 && !out.is_empty() && matches!(read, Ok(0));
            // lz4_flex returns 0 after each frame, and also where a frame lacks its end.
            match (read, self.input_ended.get()) {
                (Err(_), true) => return Err(ErrorKind::UnexpectedEof.into()),
                (Ok(_), true) if stopped_lz4 && !self.is_between_frames => {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                (Ok(_), false) if stopped_lz4 => self.is_between_frames = true,
                (read, _) => {
                    self.is_between_frames &= !matches!(read, Ok(1..));
                    return read.map_err(name_limit);
                }
            }
        }
    }
}

/// A file that asks for more memory than it may have is not known to be damaged.
fn name_limit(error: io::Error) -> io::Error {
    // The zstd crate gives its errors no kind.
    let is_zstds = error.to_string().contains("requires too much memory");
    if is_zstds || error.kind() == ErrorKind::OutOfMemory {
        return unsupported("its window is over 128MiB; give walsim an unpacked copy");
    }
    error
}
