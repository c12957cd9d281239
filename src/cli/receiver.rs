//! `walsim receiver`: a stand-alone standby.

use std::time::{Duration, Instant};

use super::flags::{ForReceiver, SettingFlags, spelled};
use super::output::Printing;
use super::signals::stop_on_signal;
use crate::backends::transport::client::{Client, KernelDial, Request, Storage};
use crate::backends::transport::{RealClock, on_own_runtime};
use crate::protocol::conninfo::ConnInfo;
use crate::protocol::wire::startup::settings_in_options;
use crate::replication::receiver::{self, Claims, Fsync, MessageRules, Receiver};
use crate::replication::sender::Boundary;
use crate::replication::streaming::{Latch, Shared};
use crate::report::document::{Document, Tone};
use crate::spec::{Setting, Settings};
use crate::values::failure::{Failure, Result};
use crate::values::units::{OrAuto, Rate, Size, Spelling};
use crate::wal::lsn::Lsn;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  walsim receiver 'host=127.0.0.1 port=5433' --end-lsn 0/9000000
  walsim receiver 'host=primary sslmode=verify-full' --directory wal --slot archive")]
pub struct Args {
    /// The server, as libpq takes it: keywords or a URI. PG* variables and ~/.pgpass count too
    #[arg(value_name = "CONNINFO", default_value = "", hide_default_value = true)]
    conninfo: String,
    /// Start at the page that holds this position. With --directory, start at its segment
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    start_lsn: Option<Lsn>,
    /// Stop once all WAL before this position is flushed
    #[arg(long, value_name = "LSN", value_parser = spelled::<Lsn>)]
    end_lsn: Option<Lsn>,
    /// Stream through this replication slot, which must exist. It needs --directory
    #[arg(long, value_name = "NAME", value_parser = crate::protocol::wire::slot_name)]
    slot: Option<String>,
    /// Fail when the connection is lost, instead of connecting again
    #[arg(long)]
    no_loop: bool,
    /// Report WAL as flushed and replayed although it is not. A real primary will then end synchronous
    /// commits and drop WAL: for throw-away servers only
    #[arg(long)]
    lab: bool,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    flags: SettingFlags<ForReceiver>,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.flags.resolve()?;
    if settings.directory.is_some()
        && !args.flags.choices.has(Setting::Fsync)
        && !args.flags.choices.has(Setting::DiskRate)
    {
        settings.fsync = Fsync::Real;
    }
    if let Some((start, end)) = args
        .start_lsn
        .zip(args.end_lsn)
        .filter(|(start, end)| start >= end)
    {
        return Err(Failure::input(format!(
            "--end-lsn {end} is not after --start-lsn {start}"
        )));
    }
    let conninfo = args.conninfo(&settings)?;
    let receiver = Receiver {
        cascade: None,
        recovery: None,
        stalls: Default::default(),
        config: args.config(&settings, &conninfo)?,
        latch: Latch::default(),
        stats: Shared::default(),
        journal: Default::default(),
    };
    let storage = Storage {
        directory: settings.directory.clone(),
        really_syncs: settings.fsync == Fsync::Real,
        scratch: None,
    };
    let compression = if args.flags.choices.has(Setting::Compression) {
        OrAuto::Given(settings.compression)
    } else {
        OrAuto::Auto
    };
    let request = Request {
        conninfo,
        slot: args.slot.clone(),
        start: args.start_lsn,
        storage,
        compression,
    };
    let watch = |_: &socket2::Socket| Ok(());
    let mut client = Client::new(
        request,
        KernelDial {
            tcp: settings.tcp(),
            watch,
        },
    );
    let stopped = stop_on_signal(&receiver.latch)?;
    show_progress(receiver.stats.clone());
    on_own_runtime(async {
        receiver
            .follow(&mut client, &RealClock::new(Instant::now())?)
            .await
    })?;
    print_totals(
        &receiver.stats.lock(),
        client.meter.read().received,
        args.printing,
    )?;
    stopped.outcome()
}

impl Args {
    /// Rules that were given as flags are asked of the sender.
    fn conninfo(&self, settings: &Settings) -> Result<ConnInfo> {
        let mut conninfo = ConnInfo::parse(&self.conninfo)?;
        let mut ask = |setting: String| {
            *conninfo.options.get_or_insert_default() += &format!(" -c {setting}");
        };
        if self.flags.choices.has(Setting::MaxWalSend) {
            // This is PostgreSQL's own unit, so a patched server takes it too.
            ask(format!(
                "max_wal_send={}kB",
                settings.max_wal_send.size().bytes() >> 10
            ));
        }
        if settings.boundary == Boundary::Record {
            ask(format!("boundary={}", settings.boundary));
        }
        Ok(conninfo)
    }

    fn config(&self, settings: &Settings, conninfo: &ConnInfo) -> Result<receiver::Config> {
        let mut rules = MessageRules {
            size: None,
            boundary: Boundary::Page,
        };
        for (name, value) in
            settings_in_options(conninfo.options.as_deref().unwrap_or_default()).unwrap_or_default()
        {
            match name.as_str() {
                "max_wal_send" => {
                    rules.size = Some(
                        Spelling::parse(&value).map_err(|bad| Failure::input(bad).within(&name))?,
                    )
                }
                "boundary" => {
                    rules.boundary =
                        Spelling::parse(&value).map_err(|bad| Failure::input(bad).within(&name))?
                }
                _ => {}
            }
        }
        let claims = match (self.lab, &settings.directory, settings.fsync) {
            (true, ..) => Claims::Apply,
            (false, Some(_), Fsync::Real) => Claims::Flush,
            (false, ..) => Claims::Write,
        };
        if claims == Claims::Write && self.slot.is_some() {
            return Err(Failure::input(
                "--slot needs --directory and a real fsync: a receiver that makes no WAL durable \
                 never advances the slot, so the server would keep its WAL until its disk is full",
            ));
        }
        if claims != Claims::Apply && self.flags.choices.has(Setting::ApplyRate) {
            return Err(Failure::input(
                "apply_rate cannot be obeyed: without --lab no replay is reported",
            ));
        }
        let config = settings.receiver(self.end_lsn.unwrap_or(Lsn::MAX));
        Ok(receiver::Config {
            rules,
            claims,
            retry_interval: config.retry_interval.filter(|_| !self.no_loop),
            ..config
        })
    }
}

fn show_progress(stats: Shared<receiver::Stats>) {
    const INTERVAL: Duration = Duration::from_secs(1);
    std::thread::spawn(move || {
        let mut shown = stats.lock().bytes;
        loop {
            std::thread::sleep(INTERVAL);
            let now = *stats.lock();
            if now.bytes > shown {
                tracing::info!(
                    "at {}: {}",
                    now.flush_position,
                    Rate::of(now.bytes - shown, INTERVAL)
                );
            }
            shown = now.bytes;
        }
    });
}

fn print_totals(stats: &receiver::Stats, wire_bytes: Size, printing: Printing) -> Result<()> {
    let rate = Rate::of(
        stats.mark.flushed,
        stats.mark.at - stats.started.unwrap_or_default(),
    );
    let coverage = stats.coverage.unwrap_or_default();
    let (records, end) = (coverage.records, stats.flush_position);
    let fields = serde_json::json!({
        "end_lsn": end.to_string(),
        "bytes": stats.bytes.bytes(),
        "wire_bytes": wire_bytes.bytes(),
        "bytes_per_second": rate.bytes_per_second(),
        "messages": stats.messages,
        "records": records,
        "fsyncs": stats.fsyncs,
        "largest_message_bytes": stats.largest_message.bytes(),
        "reconnects": stats.connections.saturating_sub(1),
        "unverified_bytes": coverage.unverified(),
    });
    let received = format!(
        "received {} up to {end} at {rate}: {records} records in {} messages, the largest {}",
        stats.bytes, stats.messages, stats.largest_message
    );
    let mut document = Document::default();
    document
        .answer(Tone::Plain, received)
        .note(format!("verified {coverage}"));
    printing.print_record(&document, &fields)
}
