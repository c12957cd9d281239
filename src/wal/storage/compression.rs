//! Recognises how a file is compressed, and unpacks it.
//!
//! The content decides, because barman and many archive commands compress without renaming.

use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use liblzma::bufread::XzDecoder;
use liblzma::stream::{self as lzma, CONCATENATED};

use super::range::{FileRange, RangeReader};
use super::unpack::unsupported;
use crate::values::units::Size;
use crate::wal::{LONG_HEADER, PageHeader, is_zero};

/// Enough for a dictionary of 128MiB, which is also zstd's own limit for a window. `xz -9` needs half.
/// Both take memory only as they unpack.
const LZMA_MEMORY: Size = Size::mib(129);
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
    pub fn decoder(self, bytes: &FileRange) -> io::Result<Decoder> {
        let progress = Arc::new(Progress::default());
        let input = Input {
            inner: bytes.reader(),
            progress: progress.clone(),
        };
        let input = BufReader::with_capacity(INPUT_BUFFER, input);
        let inner: Box<dyn Read + Send> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Xz | Self::Lzma => {
                let stream = lzma::Stream::new_auto_decoder(LZMA_MEMORY.0, CONCATENATED)?;
                Box::new(XzDecoder::new_stream(input, stream))
            }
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
            progress,
            is_between_frames: false,
        })
    }

    /// Unpacks only as much as fills `head`, and returns how much of it the file has.
    pub fn read_head(self, bytes: &FileRange, head: &mut [u8; LONG_HEADER]) -> io::Result<u64> {
        if self == Self::Lz4
            && let Some(start) = start_of_lz4(bytes).filter(|start| is_segment_start(start))
        {
            *head = start;
            return Ok(LONG_HEADER as u64);
        }
        io::copy(
            &mut self.decoder(bytes)?.take(LONG_HEADER as u64),
            &mut &mut head[..],
        )
    }
}

/// The frame decoder gives nothing until it has unpacked a whole block, and the lz4 command makes those a
/// quarter of a segment long. The block decoder leaves what it has unpacked when its input breaks off.
fn start_of_lz4(bytes: &FileRange) -> Option<[u8; LONG_HEADER]> {
    /// The magic number, two bytes of flags, their checksum, and the first block's length.
    const HEADERS: usize = 11;
    const HAS_CONTENT_SIZE: u8 = 0x08;
    /// More than a page header's worth, even of bytes that do not shrink.
    const INPUT: usize = 256;
    let mut packed = [0; INPUT];
    (bytes.read_padded(0, &mut packed).ok()? == INPUT).then_some(())?;
    let block = HEADERS + usize::from(packed[4] & HAS_CONTENT_SIZE != 0) * size_of::<u64>();
    // No byte unpacks to more than 255.
    let mut unpacked = vec![0; 255 * INPUT];
    let _ = lz4_flex::block::decompress_into(&packed[block..], &mut unpacked);
    unpacked.first_chunk().copied()
}

/// The content of a file, unpacked if it is compressed.
pub fn content(bytes: &FileRange, compression: Option<Compression>) -> io::Result<Box<dyn Read>> {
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

/// How far a decoder has got in its file.
#[derive(Debug, Default)]
pub struct Progress {
    taken: AtomicU64,
    /// The decoder has asked for more than the file has.
    ended: AtomicBool,
}

impl Progress {
    pub fn taken(&self) -> Size {
        Size(self.taken.load(Ordering::Relaxed))
    }
}

struct Input {
    inner: RangeReader,
    progress: Arc<Progress>,
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(out)?;
        let Progress { taken, ended } = &*self.progress;
        taken.fetch_add(count as u64, Ordering::Relaxed);
        ended.store(count == 0, Ordering::Relaxed);
        Ok(count)
    }
}

pub struct Decoder {
    compression: Compression,
    inner: Box<dyn Read + Send>,
    pub progress: Arc<Progress>,
    is_between_frames: bool,
}

impl Read for Decoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.inner.read(out);
            let stopped_lz4 =
                self.compression == Compression::Lz4 && !out.is_empty() && matches!(read, Ok(0));
            // lz4_flex returns 0 after each frame, and also where a frame lacks its end.
            match (read, self.progress.ended.load(Ordering::Relaxed)) {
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
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    if is_zstds || cause == Some(&lzma::Error::MemLimit) {
        return unsupported("its window is over 128MiB; give walsim an unpacked copy");
    }
    error
}
