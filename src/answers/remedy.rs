//! A change that relieves a limit: in words, as lines for a real host, and as walsim's settings.
//!
//! A line must be safe to paste as it stands. It lowers nothing that a current kernel allows unasked, and stops no
//! stock server from starting.

use crate::network::tcp_settings::Congestion;
use crate::results::Advice;
use crate::results::pasted::{BBR_FOR_A_ROUTE, kept_after_a_reboot};
use crate::spec::{Setting, Texts};
use crate::values::metric::Metric;
use crate::values::units::{Rate, Size, Spelling};

/// What current kernels allow unasked.
const KERNEL_TCP_WMEM: Size = Size::mib(4);
const KERNEL_TCP_RMEM: Size = Size::mib(32);

#[derive(Debug, Clone, Default)]
pub struct Remedy {
    pub(super) text: String,
    pub(super) lines: Vec<String>,
    pub changes: Vec<(Setting, String)>,
}

impl Remedy {
    pub fn say(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    pub fn set(mut self, setting: Setting, value: &impl Spelling) -> Self {
        self.changes.push((setting, value.spell()));
        self
    }

    /// Adds a sentence.
    pub fn adding(mut self, sentence: &str) -> Self {
        self.text = format!("{} {sentence}", self.text);
        self
    }

    /// Puts a sentence first.
    pub(super) fn because(mut self, sentence: &str) -> Self {
        self.text = format!("{sentence} {}", self.text);
        self
    }

    pub(super) fn changes(&self, setting: Setting) -> bool {
        self.changes.iter().any(|(it, _)| *it == setting)
    }

    /// Adds another remedy, unless it changes something that this one already does.
    pub(super) fn and(mut self, other: Option<Self>) -> Self {
        let is_new = |other: &Self| {
            !other.changes.is_empty() && !other.changes.iter().any(|&(it, _)| self.changes(it))
        };
        if let Some(other) = other.filter(is_new) {
            self.text = format!("{} {}", self.text, other.text);
            self.lines.extend(other.lines);
            self.changes.extend(other.changes);
        }
        self
    }

    /// The advice for a real system, on which no second run can be made.
    pub fn untried(&self, metric: Metric) -> Advice {
        let settings = self
            .changes
            .iter()
            .map(|(setting, value)| (setting.name().to_owned(), value.clone()));
        Advice {
            text: self.text.clone(),
            standby: None,
            lines: self.lines.clone(),
            settings: settings.collect::<Texts>().into(),
            metric,
            verified: None,
        }
    }

    pub fn sysctl(self, name: &str, value: &str, host: &str) -> Self {
        let kept = kept_after_a_reboot(name);
        self.line(format!(
            "sysctl -w net.ipv4.{name}={value}{kept}  # on {host}"
        ))
    }

    pub fn raise_tcp_wmem(self, needed: Size, host: &str) -> Self {
        let size = needed.max(KERNEL_TCP_WMEM);
        self.sysctl("tcp_wmem", &format!("'4096 16384 {}'", size.bytes()), host)
            .set(Setting::TcpWmem, &size)
    }

    pub fn raise_tcp_rmem(self, needed: Size, host: &str) -> Self {
        let size = needed.max(KERNEL_TCP_RMEM);
        self.sysctl("tcp_rmem", &format!("'4096 131072 {}'", size.bytes()), host)
            .set(Setting::TcpRmem, &size)
    }

    /// For the whole host, BBR would also pace the commits of clients and of nearer standbys.
    pub fn use_bbr(host: &str) -> Self {
        Self::say(format!(
            "Use BBR on {host}, for the route to this standby alone: it does not take light loss \
             for congestion. Set STANDBY_IP first, and keep the route in the host's network \
             configuration."
        ))
        .line(format!("{BBR_FOR_A_ROUTE}  # on {host}"))
        .set(Setting::Congestion, &Congestion::Bbr)
    }
}

/// Rounds up to two digits, as in a rate that one can order.
fn rounded(rate: Rate, unit: Rate) -> Rate {
    let amount = rate.bytes_per_second() / unit.bytes_per_second();
    let step = 10f64
        .powf(amount.log10().floor() - 1.0)
        .max(if amount < 1.0 { 0.125 } else { 1.0 });
    unit.times((amount / step - 1e-9).ceil() * step)
}

pub fn orderable_bandwidth(rate: Rate) -> Rate {
    rounded(rate, Rate::mbit(1))
}

/// For a disk or for replay.
pub fn in_round_mebibytes(rate: Rate) -> Rate {
    rounded(rate, Rate::MIB)
}
