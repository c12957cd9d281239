//! A client that captures changes and is no database, as Debezium is not.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

pub struct Capture {
    socket: TcpStream,
    /// Without this it confirms only the changes that it gets.
    pub confirms_keepalives: Arc<AtomicBool>,
}

fn send(mut socket: &TcpStream, tag: &[u8], body: &[u8]) -> io::Result<()> {
    socket.write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat())
}

fn receive(mut socket: &TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    socket.read_exact(&mut header)?;
    let [tag, length @ ..] = header;
    let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
    socket.read_exact(&mut body)?;
    Ok((tag, body))
}

impl Capture {
    /// The slot and the publication have the client's name.
    pub fn start(port: u16, name: &str, confirms_keepalives: bool) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let startup = format!(
            "\0\x03\0\0user\0postgres\0replication\0database\0application_name\0{name}\0\0"
        );
        send(&socket, b"", startup.as_bytes()).unwrap();
        while receive(&socket).unwrap().0 != b'Z' {}
        let options = format!("\"proto_version\" '1', \"publication_names\" '{name}'");
        let start = format!("START_REPLICATION SLOT {name} LOGICAL 0/0 ({options})\0");
        send(&socket, b"Q", start.as_bytes()).unwrap();

        let confirms_keepalives = Arc::new(AtomicBool::new(confirms_keepalives));
        let position = Arc::new(AtomicU64::new(0));
        let (reader, seen, counts_all) = (
            socket.try_clone().unwrap(),
            position.clone(),
            confirms_keepalives.clone(),
        );
        std::thread::spawn(move || {
            while let Ok((tag, body)) = receive(&reader) {
                if tag == b'd' && (body[0] == b'w' || counts_all.load(Relaxed)) {
                    seen.fetch_max(u64::from_be_bytes(body[1..9].try_into().unwrap()), Relaxed);
                }
            }
        });
        let writer = socket.try_clone().unwrap();
        std::thread::spawn(move || {
            while send(&writer, b"d", &reply(position.load(Relaxed))).is_ok() {
                std::thread::sleep(Duration::from_millis(300));
            }
        });
        Self {
            socket,
            confirms_keepalives,
        }
    }
}

fn reply(position: u64) -> Vec<u8> {
    let year_2000 = SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800);
    let now = year_2000.elapsed().unwrap().as_micros() as u64;
    let numbers = [position, position, position, now].map(u64::to_be_bytes);
    [b"r", numbers.as_flattened(), &[0]].concat()
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
