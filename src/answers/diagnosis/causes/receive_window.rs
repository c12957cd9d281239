//! The receiver's TCP buffer is too small for the distance. `Connection::limit` has the rule.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::connection::{Connection, receive_buffer_for};
use crate::answers::remedy::Remedy;
use crate::answers::tcp::Window;
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::Spelling;

pub struct ReceiveWindow<'a>(pub &'a Connection<'a>);

impl Finding for ReceiveWindow<'_> {
    const CAUSE: Cause = Cause::ReceiveWindow;
    const MEANING: &'static str = "The data in flight fills the window that the standby's TCP \
                                   offers, and the round trip has no queue in it. At most one \
                                   window crosses in each round trip.";

    fn evidence(&self) -> String {
        self.0.against(&format!(
            "its receive window of {}",
            self.0.flow.receive_window
        ))
    }

    fn remedy(&self) -> Remedy {
        let text = "Raise the TCP buffers, then reconnect the standby.";
        self.0.larger_buffers(Window::Receive, text)
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        vec![(
            Setting::TcpRmem,
            receive_buffer_for(self.0.flow.receive_window).spell(),
        )]
    }
}
