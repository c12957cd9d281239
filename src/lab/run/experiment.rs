//! The one loop of every experiment: sample, record, and finish.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::close_up;
use super::recorder::{Phase, Recorder};
use super::sample::{Facts, Samples};
use crate::network::topology::NodeId;
use crate::replication::streaming::Journal;
use crate::results::{Measurement, Second};
use crate::spec::RunSpec;
use crate::values::failure::{Failure, Result};
use crate::values::units::Moment;

pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// The running nodes of one experiment.
pub trait Nodes {
    /// Lets about [`SAMPLE_INTERVAL`] pass, and samples every standby. It fails if a node or a link has.
    ///
    /// The model may let any time up to `horizon` pass, as long as the lags move in a straight line meanwhile.
    fn sample(&mut self, horizon: Moment) -> Result<Samples>;

    /// The warm-up has ended, so what is gathered for [`finish`](Self::finish) starts anew.
    fn open_window(&mut self) -> Result<()>;

    /// Opens the journal of the stream to `standby`, and has its socket looked at until the journal closes.
    fn open_journal(&mut self, _standby: NodeId) -> Result<Journal> {
        Ok(Journal::default())
    }

    fn finish(self: Box<Self>) -> Result<Facts>;
}

/// `on_second` hears of each second of the first standby's stream as it passes.
pub fn run(
    spec: &RunSpec,
    mut nodes: Box<dyn Nodes + '_>,
    panics: &PanicWatch,
    on_second: &mut dyn FnMut(&Second),
) -> Result<Measurement> {
    let (mut recorder, mut journals) = (Recorder::new(spec), Vec::new());
    loop {
        let samples = nodes.sample(recorder.horizon());
        // A panic is the cause of whatever else went wrong.
        panics.check()?;
        match recorder.record(&samples?, on_second)? {
            Phase::Going => {}
            Phase::WindowOpened => {
                nodes.open_window()?;
                let opened = close_up::recorded_standbys(spec).map(|id| nodes.open_journal(id));
                journals = opened.collect::<Result<_>>()?;
            }
            Phase::Done => break,
        }
    }
    let recordings = journals.iter().map(Journal::close).collect();
    let facts = nodes.finish();
    panics.check()?;
    Ok(close_up::added(spec, recordings, recorder.finish(facts?)))
}

/// Notices a panic on any thread of this process. The stream would go on or fall silent without that thread,
/// and its figure would pass for a measurement.
#[derive(Default)]
pub struct PanicWatch(Arc<OnceLock<Failure>>);

impl PanicWatch {
    pub fn install() -> Self {
        let watch = Self::default();
        let (first, print) = (Arc::clone(&watch.0), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            let thread = std::thread::current();
            let name = thread.name().unwrap_or("unnamed");
            let message = panic.payload_as_str().unwrap_or("no message");
            first.get_or_init(|| {
                Failure::failed(format!("the lab's {name} thread panicked: {message}"))
            });
            print(panic);
        }));
        watch
    }

    fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::run::nodes;

    /// Healthy nodes, beside which a thread panics as the window opens.
    struct WithPanic<'a>(Box<dyn Nodes + 'a>);

    impl Nodes for WithPanic<'_> {
        fn sample(&mut self, horizon: Moment) -> Result<Samples> {
            self.0.sample(horizon)
        }

        fn open_window(&mut self) -> Result<()> {
            assert!(std::thread::spawn(|| panic!("planted")).join().is_err());
            Ok(())
        }

        fn finish(self: Box<Self>) -> Result<Facts> {
            self.0.finish()
        }
    }

    #[test]
    fn a_panic_on_any_thread_fails_the_run() {
        let spec = RunSpec::of_words("warmup=0 duration=1s bandwidth=10Mbit");
        let outcome = |panics: PanicWatch| {
            run(
                &spec,
                Box::new(WithPanic(nodes::start(&spec, None).unwrap())),
                &panics,
                &mut |_| {},
            )
        };
        assert!(outcome(PanicWatch::default()).is_ok());
        let failure = outcome(PanicWatch::install()).unwrap_err();
        assert!(failure.exit_status() == 1 && failure.message.contains("thread panicked"));
    }
}
