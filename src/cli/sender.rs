//! `walsim sender`: a stand-alone primary.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use super::flags::{ForSender, SettingFlags, announce, spelled};
use super::sender_watch::{log_summary, until_a_client_is_done};
use super::signals::stop_on_signal;
use super::{output, password};
use crate::backends::transport::server::{
    ConnectionHandle, FaultKind, InjectedFault, ListenAddress, Listener, ManualControl, Probes,
    Server,
};
use crate::backends::transport::{Source, on_own_runtime};
use crate::lab::run::{open_branch, server_for};
use crate::protocol::security::scram::Credentials;
use crate::protocol::security::server_tls;
use crate::replication::judge::{Audience, Judge};
use crate::replication::primary::Records;
use crate::replication::sender::Boundary;
use crate::replication::streaming::{Latch, Shared};
use crate::spec::{Choices, Scope, Setting, Settings, SettingsFile};
use crate::sys::{self, IfExists};
use crate::values::failure::{Context, Failure, Result};
use crate::values::units::{Rate, Spelling};
use crate::wal::lsn::{Lsn, Timeline};

const RELOADABLE: [Setting; 4] = [
    Setting::MaxWalSend,
    Setting::Boundary,
    Setting::ReadLatency,
    Setting::WalSenderTimeout,
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  walsim sender --records boundary --fault disconnect@0/2000000
  walsim sender --wal-dir /backups/wal --listen 0.0.0.0:5433 --password-file secret
  walsim sender --listen 0 --port-file port --volume 64MiB --exit-when-done
  pg_receivewal -h 127.0.0.1 -p 5433 -D wal --endpos 0/4000000 --no-loop")]
pub struct Args {
    /// Where to listen: HOST:PORT, a port on loopback, or a Unix socket's path. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5433", value_parser = spelled::<ListenAddress>)]
    listen: ListenAddress,
    /// A TOML file of settings, read again on SIGHUP. Flags override it
    #[arg(long, value_name = "FILE", visible_alias = "settings")]
    config: Option<PathBuf>,
    /// Ask clients for the password in this file, by SCRAM. WALSIM_PASSWORD can hold it instead.
    /// Without either, one is made for --wal-dir
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Serve anyone without a password or TLS, even real WAL and even beyond this machine
    #[arg(long, conflicts_with = "password_file")]
    trust: bool,
    /// Serve TLS with this certificate, in PEM. --tls alone generates one
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Write the certificate here, for clients' sslrootcert
    #[arg(long, value_name = "FILE")]
    save_cert: Option<PathBuf>,
    /// The timeline to serve, with its ancestors, where --wal-dir has several branches. No later
    /// promotion is followed then
    #[arg(long, value_name = "N", value_parser = spelled::<Timeline>)]
    timeline: Option<Timeline>,
    /// Misbehave once at a position: disconnect@LSN, stall@LSN, stall@LSN+5s, flip@LSN, gap@LSN or crash@LSN
    #[arg(long, value_name = "FAULT@LSN", value_delimiter = ',', value_parser = spelled::<InjectedFault>)]
    fault: Vec<InjectedFault>,
    /// Send WAL to each client no faster than this, as in 10MiB/s
    #[arg(long, value_name = "RATE", value_parser = spelled::<Rate>)]
    send_rate: Option<Rate>,
    /// Write the port to this file once it listens. With --listen 0, that is a free port
    #[arg(long, value_name = "FILE")]
    port_file: Option<PathBuf>,
    /// Exit once a client has taken all the WAL of --volume or --wal-dir. The status is 3 if any
    /// client broke a rule, such as acknowledging WAL that it was not sent
    #[arg(long)]
    exit_when_done: bool,
    #[command(flatten)]
    flags: SettingFlags<ForSender>,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.settings()?;
    let (credentials, password_file) = args.credentials(&settings)?;
    let server = Arc::new(args.server(&settings, credentials)?);
    let faults = server.faults.lock().clone();
    sys::allow_many_descriptors();
    on_own_runtime(async {
        let stop = Latch::default();
        let stopped = stop_on_signal(&stop)?;
        let mut hangups = signal(SignalKind::hangup()).or_fail("cannot watch for SIGHUP")?;
        if args.choices()?.has(Setting::Congestion) {
            settings.tcp().check_congestion()?;
        }
        let listener = Listener::bind(&args.listen, &settings.tcp())?;
        if let Some(file) = &password_file {
            // Without this line nobody could connect, so no level of logging hides it.
            output::say(format_args!(
                "real WAL needs a password, so one was made; it is in {}",
                file.path().display()
            ));
        }
        tracing::info!(
            "listening on {}; WAL starts at {}",
            listener.address(),
            server.source.lock().start()
        );
        args.write_port_file(listener.address())?;
        let reloads = async {
            while hangups.recv().await.is_some() {
                args.reload(&settings, &server);
            }
        };
        let handle = |socket: &socket2::Socket, latch| {
            Ok(ConnectionHandle {
                latch,
                socket: sys::SocketWatch::new(socket).ok(),
                ..ConnectionHandle::default()
            })
        };
        let stop_when_done = async {
            if let (Some(judge), Some(control)) = (&server.judge, &server.control) {
                until_a_client_is_done(judge, control).await;
                tracing::info!("a client has taken all the WAL");
                stop.stop();
            }
            std::future::pending().await
        };
        tokio::select! {
            served = listener.serve(Arc::clone(&server), Instant::now(), &stop, handle) => served?,
            () = reloads => {}
            () = stop_when_done => {}
        }
        let Some(judge) = &server.judge else {
            return stopped.outcome();
        };
        log_summary(&server, judge, &faults);
        stopped.outcome()?;
        if args.exit_when_done && judge.lock().has_seen_a_breach() {
            return Err(Failure::invariant("a client broke a rule"));
        }
        Ok(())
    })
}

impl Args {
    fn choices(&self) -> Result<Choices> {
        let mut choices = match &self.config {
            Some(path) => SettingsFile::read(path, Scope::Sender)?.choices,
            None => Choices::default(),
        };
        choices.overlay(self.flags.choices.clone());
        Ok(choices)
    }

    fn settings(&self) -> Result<Settings> {
        let choices = self.choices()?;
        announce(&choices, Scope::Sender)?;
        Settings::resolve(&choices.single()?, Scope::Sender)
    }

    fn reload(&self, at_start: &Settings, server: &Server) {
        let settings = match self.settings() {
            Ok(settings) => settings,
            Err(failure) => return tracing::warn!("{failure}; the old settings stay"),
        };
        *server.config.lock() = settings.sender();
        let values = RELOADABLE.map(|it| format!("{} = {}", it.name(), settings.get(it)));
        tracing::info!("reloaded: {}", values.join(", "));
        for setting in crate::spec::DECLARATIONS
            .iter()
            .filter(|setting| !RELOADABLE.contains(&setting.setting))
        {
            if settings.get(setting.setting) != at_start.get(setting.setting) {
                tracing::warn!("{} changes only on a restart", setting.name);
            }
        }
    }

    fn server(&self, settings: &Settings, credentials: Option<Credentials>) -> Result<Server> {
        if self.timeline.is_some() && settings.wal_dir.is_none() {
            return Err(Failure::input(
                "--timeline needs --wal-dir; synthetic WAL has only one",
            ));
        }
        if self.send_rate == Some(Rate::ZERO) {
            return Err(Failure::input(
                "--send-rate must be more than 0; to send nothing, use --fault stall@LSN",
            ));
        }
        if settings.rows.is_some() && (self.send_rate.is_some() || !self.fault.is_empty()) {
            return Err(Failure::input(
                "--fault and --send-rate are for WAL; leave them out, or leave out --rows",
            ));
        }
        if settings.rows.is_some() && self.exit_when_done {
            return Err(Failure::input(
                "--exit-when-done is for WAL; leave it out, or leave out --rows",
            ));
        }
        if self.port_file.is_some() && matches!(self.listen, ListenAddress::Unix(_)) {
            return Err(Failure::input(
                "--port-file is for TCP, and --listen names a Unix socket",
            ));
        }
        let mut source = open_branch(&settings.source(), self.timeline.into())?;
        if self.exit_when_done {
            source.freeze();
            if source.end() == Lsn::MAX {
                return Err(Failure::input(
                    "--exit-when-done needs WAL that ends; give --volume",
                ));
            }
        }
        source
            .warnings()
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let faults = self.faults(settings, &mut source)?;
        if let Some(fault) = faults
            .iter()
            .find(|fault| !(source.start()..source.end()).contains(&fault.at))
        {
            return Err(Failure::input(format!(
                "--fault {} is outside the WAL, which {}",
                fault.spell(),
                if fault.at < source.start() {
                    format!("starts at {}", source.start())
                } else {
                    format!("ends at {}", source.end())
                }
            )));
        }
        let control = self
            .exit_when_done
            .then(|| ManualControl::flushed_to(source.end()));
        let mut server = server_for(&settings.server(), source);
        server.control = control.map(Shared::new);
        server.judge = server
            .rows
            .is_none()
            .then(|| Shared::new(Judge::new(Audience::Anyone)));
        server.credentials = credentials;
        server.tls = self.tls(settings)?;
        server.max_connections = settings.max_connections;
        server.send_rate = self.send_rate;
        let keeps_congestion = self.choices()?.has(Setting::Congestion);
        server.probes = Some(Probes::new(settings.sndbuf, keeps_congestion));
        server.faults = Shared::new(faults);
        Ok(server)
    }

    /// A crash changes the WAL, and moves to the page's end at which it cuts a record.
    fn faults(&self, settings: &Settings, source: &mut Source) -> Result<Vec<InjectedFault>> {
        let mut faults = self.fault.clone();
        let crashes = faults.iter_mut().filter(|it| it.kind == FaultKind::Crash);
        for (earlier, fault) in crashes.enumerate() {
            let can_cut = earlier == 0
                && fault.at.page_start() > source.start()
                && settings.boundary == Boundary::Page
                && settings.pg_version.marks_abandoned_records();
            source.allow_crashes();
            let cut = can_cut.then(|| source.cut_near(fault.at)).flatten();
            *fault = InjectedFault::crash(cut.ok_or(Failure::input(format!(
                "--fault {} cannot be obeyed: there can be one crash, after the first page, \
                 inside a synthetic record of 9.6 or later, with boundary = page",
                fault.spell()
            )))?);
        }
        Ok(faults)
    }

    /// The file appears whole, so a script that waits for it never reads half a number.
    fn write_port_file(&self, address: &ListenAddress) -> Result<()> {
        let (Some(path), ListenAddress::Tcp(address)) = (&self.port_file, address) else {
            return Ok(());
        };
        let line = format!("{}\n", address.port());
        sys::write_whole(path, line.as_bytes(), IfExists::Replace)
            .or_refuse(format_args!("cannot write {}", path.display()))
    }

    /// Real WAL is a copy of the database, so it is guarded as the database is.
    fn guards_wal(&self, settings: &Settings) -> bool {
        settings.wal_dir.is_some() && !self.trust
    }

    /// Also returns the file with the password, if that had to be made.
    fn credentials(
        &self,
        settings: &Settings,
    ) -> Result<(Option<Credentials>, Option<NamedTempFile>)> {
        let password = match &self.password_file {
            Some(path) => Some(password::from_file(path)?),
            None if self.trust => None,
            None => password::from_environment()?,
        };
        match password {
            Some(password) => Ok((Some(Credentials::new(password.as_bytes())), None)),
            None if self.guards_wal(settings) => {
                let (password, file) = password::make()?;
                Ok((Some(Credentials::new(password.as_bytes())), Some(file)))
            }
            None if self.listen.is_local() || self.trust => Ok((None, None)),
            None => Err(Failure::input(format!(
                "{} is open to other machines; give --password-file FILE, or --trust to serve \
                 everyone",
                self.listen
            ))),
        }
    }

    fn tls(&self, settings: &Settings) -> Result<Option<server_tls::ServerTls>> {
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        if !settings.tls && files.is_none() && self.save_cert.is_none() {
            if self.listen.is_local() || !self.guards_wal(settings) {
                return Ok(None);
            }
            if self.choices()?.has(Setting::Tls) {
                return Err(Failure::input(
                    "real WAL leaves this machine only with TLS; turn tls on, or give --trust",
                ));
            }
        }
        let (config, certificate) = server_tls::server_config(files)?;
        if let Some(path) = &self.save_cert {
            sys::write_whole(path, certificate.as_bytes(), IfExists::Replace)
                .or_refuse(format_args!("cannot write {}", path.display()))?;
        }
        Ok(Some(config))
    }
}
