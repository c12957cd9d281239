//! How much crosses a standby's link in a month.

use std::time::Duration;

use super::load::LoadBalance;
use super::observed::Observed;
use crate::values::units::{Rate, Size};

/// A twelfth of a year, as providers reckon.
const MONTH: Duration = Duration::from_hours(730);

/// Towards the standby, with the headers of full packets, since providers charge for those too.
pub fn per_month(run: &Observed, load: &LoadBalance) -> Option<Size> {
    let capacity = load.stream_capacity().filter(|_| load.peak.is_none());
    let wal = capacity.map_or(load.demand, |it| it.min(load.demand));
    let stream = run.stream();
    let payload = if run.spec.is_logical() {
        Rate::from_bytes_per_second(run.tcp()?.acked_bytes_per_second)
    } else if run.spec.compression().is_some() {
        wal.times(stream.wire_bytes?.bytes() as f64 / stream.bytes.bytes().max(1) as f64)
    } else {
        wal
    };
    let with_headers = f64::from(run.link().mtu) / f64::from(run.link().mss());
    Some(payload.times(with_headers).size_in(MONTH))
}
