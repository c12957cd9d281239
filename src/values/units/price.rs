use super::{BadValue, Quantity, Size, Spelling, decimal};

const MILLION: u64 = 1_000_000;

/// What a GiB costs, in the user's own currency.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Price {
    millionths: u64,
}

impl Price {
    pub fn of(self, size: Size) -> f64 {
        size.as_mib() / 1024.0 * self.millionths as f64 / MILLION as f64
    }
}

impl Spelling for Price {
    fn parse(text: &str) -> Result<Self, BadValue> {
        let quantity = Quantity::split(text, "0.02")?;
        // A list would make 0 and 02 of `0,02`.
        let follows_a_comma = matches!(quantity.text.as_bytes(), [b'0', b'0'..=b'9', ..]);
        if follows_a_comma || !quantity.unit.is_empty() {
            let form = "is not a plain number with a decimal point and no currency, as in 0.02";
            return Err(BadValue::new(text, form));
        }
        quantity
            .times(MILLION)
            .map(|millionths| Self { millionths })
    }

    fn spell(&self) -> String {
        decimal(self.millionths, 6)
    }
}
