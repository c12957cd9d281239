//! Each run lives in a child process, so that its namespaces, devices and sysctls die with it.
//!
//! The parent writes the settings, and where a workload's data lies, to the child's standard input, and reads events from its standard
//! output: JSON, one a line.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::experiment::{self, PanicWatch};
use super::nodes::{self, postgres::PreparedData};
use super::replays::Replays;
use crate::results::{Measurement, Second};
use crate::spec::RunSpec;
use crate::sys;
use crate::values::failure::{Context, Failure, Result};

#[derive(Serialize, Deserialize)]
enum Event {
    Second(Box<Second>),
    Ended(Box<Result<Measurement>>),
}

pub fn measure(
    spec: &RunSpec,
    data: Option<&PreparedData>,
    on_second: &mut dyn FnMut(&Second),
) -> Result<Measurement> {
    const CANNOT: &str = "cannot start a lab";
    let mut command = Command::new(std::env::current_exe().or_fail(CANNOT)?);
    command
        .arg("lab")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    // The ends' ordinary log lines would break up the parent's progress.
    command.env(
        "RUST_LOG",
        if tracing::enabled!(tracing::Level::DEBUG) {
            "debug"
        } else {
            "error"
        },
    );
    sys::die_with_parent(&mut command);
    let mut child = command.spawn().or_fail(CANNOT)?;
    if let Some(stdin) = child.stdin.take() {
        // If the child is already gone, its status says why.
        let _ = serde_json::to_writer(stdin, &(spec.texts(), data, spec.measuring.detail));
    }
    let mut outcome = None;
    for line in child
        .stdout
        .take()
        .into_iter()
        .flat_map(|stdout| BufReader::new(stdout).lines().map_while(Result::ok))
    {
        match serde_json::from_str(&line) {
            Ok(Event::Second(second)) => on_second(&second),
            Ok(Event::Ended(ended)) => outcome = Some(*ended),
            Err(error) => tracing::debug!("the lab printed {line:?}: {error}"),
        }
    }
    let status = child.wait().or_fail("cannot wait for the lab")?;
    outcome.unwrap_or_else(|| match (status.signal(), status.code()) {
        (Some(libc::SIGINT), _) | (_, Some(130)) => Err(Failure::interrupted()),
        _ => Err(Failure::failed(format!(
            "the lab ended without a result ({status})"
        ))),
    })
}

/// The child's side.
pub fn serve_lab() -> Result<()> {
    let (texts, data, detail): (_, Option<PreparedData>, _) =
        serde_json::from_reader(std::io::stdin())
            .or_refuse("`walsim lab` is for walsim's own use; try `walsim run`")?;
    let mut spec = Replays::default().with_its_copy(&RunSpec::from_texts(&texts)?)?;
    let panics = PanicWatch::install();
    spec.measuring.detail = detail;
    let on_second = &mut |second: &Second| emit(&Event::Second(second.clone().into()));
    let outcome = nodes::start(&spec, data.as_ref())
        .and_then(|nodes| experiment::run(&spec, nodes, &panics, on_second));
    emit(&Event::Ended(Box::new(outcome)));
    Ok(())
}

fn emit(event: &Event) {
    if let Ok(line) = serde_json::to_string(event) {
        // With the parent gone, this process is about to be killed.
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
