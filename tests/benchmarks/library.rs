//! The jobs that `speed.py` times through the library, written as a tool's author would write them.
//!
//! It takes `verify SEGMENT...`, `generate BYTES FILE`, or `serve BYTES COMMAND...` for a `pg_receivewal`.

use std::error::Error;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::process::Command;

use walsim::testkit::TestPrimary;
use walsim::wal::{Generator, Lsn, SegmentSize, Verifier};

type Outcome = Result<(), Box<dyn Error>>;

const PIECE: usize = 128 << 10;
/// Where a page's header holds its address.
const XLP_PAGEADDR: u64 = 8;

fn main() -> Outcome {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["verify", first, others @ ..] => verify(first, others),
        ["generate", bytes, file] => generate(bytes.parse()?, file),
        ["serve", bytes, program, arguments @ ..] => serve(bytes.parse()?, program, arguments),
        _ => Err("the jobs are verify, generate and serve".into()),
    }
}

fn verify(first: &str, others: &[&str]) -> Outcome {
    let mut address = [0; 8];
    File::open(first)?.read_exact_at(&mut address, XLP_PAGEADDR)?;
    let start = Lsn(u64::from_ne_bytes(address));
    let (mut verifier, mut piece) = (Verifier::new(start, SegmentSize::default()), vec![0; PIECE]);
    for path in [first].iter().chain(others) {
        let mut file = File::open(path)?;
        while let count @ 1.. = file.read(&mut piece)? {
            verifier.feed(&piece[..count])?;
        }
    }
    Ok(())
}

fn generate(bytes: u64, path: &str) -> Outcome {
    let (mut wal, mut piece) = (Generator::builder().build()?, vec![0; PIECE]);
    let mut file = File::create(path)?;
    for offset in (0..bytes).step_by(PIECE) {
        wal.fill(wal.start() + offset, &mut piece)?;
        file.write_all(&piece)?;
    }
    Ok(())
}

fn serve(bytes: u64, program: &str, arguments: &[&str]) -> Outcome {
    let wal = Generator::builder().build()?;
    // pg_receivewal stops only once it has seen WAL beyond its end.
    let end = wal.start() + bytes;
    let primary = TestPrimary::builder(&wal, end + PIECE as u64).start()?;
    let status = Command::new(program)
        .args(arguments)
        .arg(format!("--endpos={end}"))
        .env("PGHOST", primary.address().ip().to_string())
        .env("PGPORT", primary.address().port().to_string())
        .status()?;
    match status.success() {
        true => Ok(()),
        false => Err(format!("{program} ended with {status}").into()),
    }
}
