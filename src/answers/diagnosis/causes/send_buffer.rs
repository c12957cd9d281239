//! The sender's TCP buffer is too small for the distance. `Connection::limit` has the rule.

use crate::answers::diagnosis::finding::Finding;
use crate::answers::diagnosis::search::connection::Connection;
use crate::answers::remedy::Remedy;
use crate::answers::tcp::Window;
use crate::results::observation::Cause;
use crate::spec::Setting;
use crate::values::units::Spelling;

pub struct SendBuffer<'a>(pub &'a Connection<'a>);

impl Finding for SendBuffer<'_> {
    const CAUSE: Cause = Cause::SendBuffer;
    const MEANING: &'static str = "The data in flight fills the walsender's TCP send buffer, and \
                                   the round trip has no queue in it. At most one buffer crosses \
                                   in each round trip.";

    fn evidence(&self) -> String {
        self.0
            .against(&format!("a {} send buffer", self.0.last.send_buffer))
    }

    fn remedy(&self) -> Remedy {
        let text = "Raise the TCP buffers, then reconnect the standby.";
        self.0.larger_buffers(Window::SendBuffer, text)
    }

    fn in_the_lab(&self) -> Vec<(Setting, String)> {
        vec![(Setting::TcpWmem, self.0.last.send_buffer.spell())]
    }
}
