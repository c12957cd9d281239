use std::fmt::Debug;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn all_mean<T: Spelling + PartialEq + Debug>(spellings: &[&str], expected: T) {
    for text in spellings {
        assert_eq!(T::parse(text).as_ref(), Ok(&expected), "{text}");
    }
}

fn refusal<T: Spelling + Debug>(text: &str) -> String {
    T::parse(text).unwrap_err().to_string()
}

#[test]
fn sizes_are_binary_in_every_spelling() {
    all_mean(
        &["128KiB", "128kB", "128k", "128 KIB", "131072", "0.125MiB"],
        Size(131_072),
    );
    all_mean(&["16MB", "16 MiB", "16m"], Size(16_777_216));
    assert_eq!(Size::parse_in("128", Size::kib(1)), Ok(Size(131_072)));
}

#[test]
fn bits_are_decimal_and_bytes_binary() {
    all_mean(
        &["1Gbit", "1Gbps", "1000mbit", "1 Gbit/s", "1000mbps"],
        Rate::mbit(1000),
    );
    all_mean(
        &["40MiB/s", "40MB/s"],
        Rate::from_bits_per_second(335_544_320),
    );
    assert_eq!(Rate::from_bits_per_second(335_544_320).spell(), "40MiB/s");
    assert_eq!(Rate::mbit(1000).spell(), "1Gbit");
}

#[test]
fn a_capital_b_is_bytes_and_a_doubtful_one_is_refused() {
    all_mean(
        &[
            "30MBps",
            "30 MiBps",
            "30720kBps",
            "30MB/s",
            "30MB/sec",
            "30mib/s",
            "30mb/s",
            "3.145728e7 B/s",
        ],
        Rate::from_bits_per_second(30 << 23),
    );
    all_mean(
        &["30Mbps", "30mbps", "30MBit/s", "30MBIT", "3e7bps"],
        Rate::mbit(30),
    );
    for text in ["30Mb/s", "30Mib/s", "30kb/s", "1Tb/s", "100Gb/h", "30MBPS"] {
        assert!(refusal::<Rate>(text).contains("bits or bytes"), "{text}");
    }
    assert!(has_lower_case_bytes("30mb/s") && !has_lower_case_bytes("30mib/s"));
}

#[test]
fn rates_may_be_over_minutes_hours_and_days() {
    all_mean(
        &[
            "60MB/min",
            "3600MiB/h",
            "3600 MB / hour",
            "86400MB/day",
            "86400MB/d",
        ],
        Rate::from_bits_per_second(8 << 20),
    );
    for (typed, spelled) in [
        ("100GB/h", "100GiB/h"),
        ("2TB/day", "2TiB/day"),
        ("25.6MiB/s", "214.748364Mbit"),
    ] {
        assert_eq!(Rate::parse(typed).unwrap().spell(), spelled);
    }
    assert!(refusal::<Rate>("1B/day").contains("too small"));
    all_mean(
        &["500", "500/s", "500 tps", "30000/min", "1.8e6/h"],
        PerSecond(500),
    );
    assert!(refusal::<PerSecond>("100/min").contains("2/s"));
}

#[test]
fn times_and_shares_take_fractions() {
    all_mean(
        &["0.5ms", "500us", "500 µs", "0.0005s"],
        Duration::from_micros(500),
    );
    all_mean(
        &["1800s", "30min", "30M", "0.5h", "29min 60s"],
        Duration::from_secs(1800),
    );
    all_mean(&["0", "0ms"], Duration::ZERO);
    assert_eq!(Share::parse("0.1 %").map(Share::fraction), Ok(0.001));
}

#[test]
fn refusals_name_the_cause_and_the_spelling() {
    assert!(refusal::<Duration>("80").contains("80ms"));
    assert!(refusal::<Duration>("-5ms").contains("negative"));
    assert!(refusal::<Rate>("1000").contains("100Mbit"));
    assert!(refusal::<Rate>("100Mb/s").contains("bits or bytes"));
    assert!(refusal::<Share>("0.1").contains("percent sign"));
    assert!(refusal::<Share>("0,1%").contains("decimal point"));
    assert!(refusal::<Share>("101%").contains("over 100%"));
    assert!(refusal::<Size>("99999999999TiB").contains("too large"));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn spelling_round_trips(digits in 0u64..100_000, shift in 0u32..30) {
        let value = digits << shift;
        let (size, rate, time) = (
            Size(value),
            Rate::from_bits_per_second(value),
            Duration::from_nanos(value),
        );
        prop_assert_eq!(Size::parse(&size.spell()), Ok(size));
        prop_assert_eq!(Rate::parse(&rate.spell()), Ok(rate));
        prop_assert_eq!(Duration::parse(&time.spell()), Ok(time));
    }

    #[test]
    fn what_parses_spells_back(
        text in "[0-9.,]{0,26}(|e-?[0-9]{1,3}) ?(|%|ms|µs|h|y|GiB|Tbit|kB/s|GB/h|TB/day|MBps|\\PC{0,3})",
    ) {
        fn check<T: Spelling + PartialEq>(text: &str) -> bool {
            T::parse(text).map_or(true, |value| T::parse(&value.spell()) == Ok(value))
        }
        prop_assert!(
            check::<Size>(&text)
                && check::<Rate>(&text)
                && check::<Duration>(&text)
                && check::<Share>(&text)
        );
    }
}
