use proptest::prelude::*;

use super::*;
use crate::spec::{Choices, Setting};
use crate::testing::seeded;
use crate::values::units::Spelling;

fn read(options: &str, text: &str) -> Result<Trace, BadValue> {
    Trace::parse(text, &Options::split_off(options)?.1)
}

const STEPS: &str = "1MiB/s@60s+3MiB/s@60s+0@60s";

fn steps(options: &str, text: &str) -> Result<String, BadValue> {
    read(options, text).map(|trace| trace.wal_rate.spell())
}

#[test]
fn exports_of_one_recording_give_the_same_steps() {
    for (options, text) in [
        (
            "",
            "# typed\r\n60s,1MiB/s\r\n\r\n1min; 3 MiB/s\r\n  # idle\r\n60s\t0",
        ),
        ("", "1MiB/s,60s\n3MiB/s,60s\n0,60s\n"),
        ("", "0,1MiB/s\n1min,3MiB/s\n2min,0\n"),
        (
            "",
            "elapsed_seconds,wal_bytes_per_second\n60,1048576\n120,3.145728e6\n180,0\n",
        ),
        (":time=elapsed", "60s,1MiB/s\n120s,3MiB/s\n180s,0\n"),
        (":time_unit=min:unit=MB/s", "1,1\n1,3\n1,0\n"),
        (
            "",
            "\u{feff}sep=,\r\n\"Time\",\"10.0.0.1:9187\"\r\n2024-01-31 23:59:00,1 MiB/s\r\n\
             2024-02-01 00:00:00,3.00 MiB/s\r\n2024-02-01 00:01:00,0 B/s\r\n",
        ),
        (
            "",
            "Time,\"rate(pg_wal_bytes_total{job=\"\"a,b\"\"}[1m])\"\n\
             1706745540000,1048576\n1706745600000,3145728\n1706745660000,0\n1706745720000,\n",
        ),
        (
            "",
            "host,at,tps,WAL (MiB/s)\ndb1,2024-03-31T03:01:00+02:00,7,0\n\
             db1,2024-03-31T03:00:00+02:00,8,3\ndb1,2024-03-31T01:59:00+01:00,9,1\n",
        ),
        (
            ":dates=%d.%m.%Y %H:%M",
            "WAL of db1;;\n;;\nZeit;KiB/s;\n01.02.2024 09:00;1.024,0;\n01.02.2024 09:01;3.072;\n\
             01.02.2024 09:02;0;\n",
        ),
        (
            ":column=db2:unit=B/s",
            "time,db1,db2\n0:00:00,5,\"1,048,576\"\n0:01:00,5,\"3,145,728\"\n0:02:00,5,0\n",
        ),
        (
            ":unit=B/s",
            r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{},"values":
               [[1706745540.781,"1048576"],[1706745600.781,"3145728"],[1706745660.781,"0"]]}]}}"#,
        ),
        (":amount=MiB", "0s,99\n60s,60\n120s,180\n180s,0\n"),
        (
            ":total=B",
            "now,lsn\n2024-01-31 09:00:00+00,0/FF000000\n2024-01-31 09:01:00+00,1/2C00000\n\
             2024-01-31 09:02:00+00,1/E000000\n2024-01-31 09:03:00+00,1/E000000\n",
        ),
    ] {
        assert_eq!(steps(options, text).as_deref(), Ok(STEPS), "{text}");
    }
}

/// psql 15 printed these, each after the line that gives its options. The last three have `\watch`'s layout,
/// with the same rows put in.
#[test]
fn every_layout_of_psqls_gives_the_same_steps() {
    let outputs: Vec<_> = include_str!("../../../tests/samples/psql-traces.txt")
        .split("$ psql")
        .skip(1)
        .collect();
    assert!(outputs.len() > 15);
    for output in outputs {
        let (options, text) = output.split_once('\n').unwrap();
        assert_eq!(steps("", text).as_deref(), Ok(STEPS), "psql{options}");
    }
}

#[test]
fn times_of_day_are_moments_in_either_order_and_across_midnight() {
    for (options, times) in [
        ("", ["09:01:00", "09:02:00", "09:03:00"]),
        ("", ["23:58:30", "23:59:30", "00:00:30"]),
        ("", ["23:59:00", "00:00:00", "00:01:00"]),
        ("", ["12:59:00 PM", "1:00:00 PM", "1:01:00 PM"]),
        ("", ["09:01:00.5+02", "09:02:00.5+02", "09:03:00.5+02"]),
        (":dates=%H:%M", ["23:59", "0:00", "0:01"]),
        (":time=elapsed", ["00:01:00", "00:02:00", "00:03:00"]),
    ] {
        let rates = ["1MiB/s", "3MiB/s", "0"];
        let lines = times
            .iter()
            .zip(rates)
            .map(|(at, rate)| format!("{at},{rate}\n"));
        for text in [lines.clone().collect::<String>(), lines.rev().collect()] {
            assert_eq!(steps(options, &text).as_deref(), Ok(STEPS), "{text}");
        }
    }
}

#[test]
fn spreadsheets_grafana_and_cloudwatch_give_the_same_steps() {
    for (options, text) in [
        (
            "",
            "seconds,MiB/s\n0,1\n60,3\n120,0\nTotal,4\nAverage:,1.33\n",
        ),
        (
            "",
            "phase,length,MiB/s\nlow,60s,1\npeak,60s,3\naverage,60s,0\nTotal,180s,4\n",
        ),
        ("", "Time,WAL\n(s),(MiB/s)\n0,1\n60,3\n120,0\n"),
        ("", "SECONDS,WAL_MIB_PER_SECOND\n-,-\n0,1\n60,3\n120,0\n"),
        (
            "",
            "Date,Time,MiB/s\n2024-01-31,23:59:00,1\n2024-02-01,00:00:00,3\n\
             2024-02-01,00:01:00,0\n",
        ),
        (
            "",
            "| length | B/s |\n|:--|--:|\n| 60s | 1,048,576 |\n| 60s | 3,145,728 |\n| 60s | 0 |",
        ),
        (
            "",
            "host,length,WAL\na|b,60s,1MiB/s\na|b,60s,3MiB/s\na|b,60s,0\n",
        ),
        (
            "",
            "at,xid,lsn\n1706745540,7,A0/FF000000\n1706745600,8,A1/2C00000\n\
             1706745660,9,A1/E000000\n1706745720,9,A1/E000000\n",
        ),
        (
            "",
            "Series;Time;Value\ntotal;2024-01-31T09:00:00Z;1 MiB/s\n\
             total;2024-01-31T09:01:00Z;3 MiB/s\ntotal;2024-01-31T09:02:00Z;0 B/s\n",
        ),
        (
            ":unit=B/s",
            "Id,m1\nStatusCode,Complete\nMessages,\nPeriod,60\nLabel,TransactionLogsGeneration\n\
             2024/01/31 09:02:00,0\n2024/01/31 09:01:00,3145728\n2024/01/31 09:00:00,1048576\n",
        ),
        (
            ":unit=B/s",
            "TransactionLogsGeneration\nDATAPOINTS\t1048576.0\t2024-01-31T09:00:00Z\tBytes/Second\n\
             DATAPOINTS\t3145728.0\t2024-01-31T09:01:00Z\tBytes/Second\n\
             DATAPOINTS\t0.0\t2024-01-31T09:02:00Z\tBytes/Second\n",
        ),
        (
            "",
            r#"{"Label": "TransactionLogsGeneration", "Datapoints": [
               {"Timestamp": "2024-01-31T09:01:00+00:00", "Average": 3145728.0, "Unit": "Bytes/Second"},
               {"Timestamp": "2024-01-31T09:02:00+00:00", "Average": 0.0, "Unit": "Bytes/Second"},
               {"Timestamp": "2024-01-31T09:00:00+00:00", "Average": 1048576, "Unit": "Bytes/Second"}]}"#,
        ),
        (
            ":unit=B/s",
            r#"{"MetricDataResults": [{"Id": "m1", "Values": [0.0, 3145728.0, 1048576.0], "Timestamps":
               ["2024-01-31T09:02:00Z", "2024-01-31T09:01:00Z", "2024-01-31T09:00:00Z"]}]}"#,
        ),
    ] {
        assert_eq!(steps(options, text).as_deref(), Ok(STEPS), "{text}");
    }
}

#[test]
fn grafanas_megabyte_is_a_million_bytes() {
    let rows = "\n2024-01-31 09:00:00,1.25 MB/s\n2024-01-31 09:01:00,125 kB/s\n";
    let of = |header| steps("", &format!("{header}{rows}")).unwrap();
    assert_eq!(of("\"Time\",\"WAL\""), "10Mbit@60s+1Mbit@60s");
    assert_eq!(of("Time,WAL"), "1280KiB/s@60s+125KiB/s@60s");
}

#[test]
fn the_name_of_a_zone_is_written_as_it_stands() {
    let text = "31.01.2024 09:00 UTC,1MiB/s\n31.01.2024 09:01 UTC,0";
    let refusal = read(":dates=%d.%m.%Y %H:%M %Z", text).err().unwrap();
    assert!(refusal.to_string().contains("%S UTC"), "{refusal}");
    assert!(read(":dates=%d.%m.%Y %H:%M UTC", text).is_ok());
}

#[test]
fn a_format_of_dates_may_hold_a_comma() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "Jan 31, 2024 9:00;1MiB/s\nJan 31, 2024 9:01;0\n").unwrap();
    let list = format!(
        "trace:{}:dates=%b %d, %Y %H:%M,1MiB/s",
        file.path().display()
    );
    let mut choices = Choices::default();
    choices.add(Setting::WalRate.declaration(), &list).unwrap();
    assert_eq!(
        choices.values(Setting::WalRate),
        ["1MiB/s@60s+0@60s", "1MiB/s"]
    );
}

#[test]
fn what_could_mean_two_things_is_refused_with_the_way_to_settle_it() {
    for (text, words) in [
        ("10s,1MiB/s\n20s,3MiB/s\n30s,0", ":time=elapsed"),
        (
            "time,rate\n0,1MiB/s\n10,3MiB/s",
            "line 3: \"10\" has no unit of time",
        ),
        ("time,wal\n1706745540,1.2e6\n1706745600,5", ":unit=B/s"),
        (
            "time,wal_mbps\n1706745540,12\n1706745600,5",
            "bits or bytes",
        ),
        (
            "time,rate(a_bytes[1m])/1024\n1706745540,12\n1706745600,5",
            ":unit=B/s",
        ),
        ("time,a,b\n0s,1MiB/s,2MiB/s\n1s,1MiB/s,2MiB/s", ":column=2"),
        ("1s,1,5MiB/s\n1s,2,5MiB/s", ":column=2"),
        ("1s,1MiB/s\n\n1s,2,5MiB/s", "line 3: it has 3 columns"),
        ("length;KiB/s\n1s;1.234", ":decimal=point"),
        (
            "length;KiB/s\n1s;1,5\n1s;1.5",
            "line 3: \"1.5\" is not a number with a decimal comma",
        ),
        ("01/02/2024 09:00,1MiB/s\n02/02/2024 09:00,0", ":dates="),
        (
            "2024-01-31 09:00,1MiB/s\n2024-01-31 09:00,0",
            "line 2: it has the same time as line 1",
        ),
        ("2024-01-31 09:00,1MiB/s", "two or more"),
        ("1s,30MiB/s\n5s\n1s,0", "line 2: it has no rate"),
        ("length,WAL (Ki B/s)\n1s,5", ":unit=B/s"),
        ("Time,WAL\nMar 1 2024 09:00,1MiB/s", ":dates="),
        ("00:03:00,1MiB/s\n00:02:00,0\n00:01:00,0", "fall evenly"),
        ("seconds,MiB/s\n180,1\n120,0\n60,0", "fall evenly"),
        ("09:00:00,1MiB/s\n09:01:00,0", "could be times of day"),
        (
            "09:00:00,1MiB/s\n09:02:00,0\n09:01:00,0\n09:03:00,0",
            "line 3: its time is out of order",
        ),
        (
            "09:00:00,1MiB/s\n09:00:00,0\n09:01:00,0\n09:01:00,0",
            "could be times of day",
        ),
        (
            "at,name,MiB/s\n0s,a,1\n1s,a,1\n0s,total,2\n1s,total,2",
            "same time as line 2",
        ),
        ("09:00,1MiB/s\n09:01,0", ":dates=%H:%M"),
        ("31 Jan 2024,1MiB/s\n1 Feb 2024,0", ":dates="),
        (
            "seconds,MiB/s\n0,1\n60,2\nSumme,3",
            "line 4: column 1 (\"seconds\") holds \"Summe\"",
        ),
        (
            "seconds,MiB/s\n0,1\n60,#DIV/0!",
            "line 3: \"#DIV/0!\" is not a number",
        ),
        ("0s,4080 MB\n60s,4140 MB", ":total=B"),
        ("0s,0/2C000000\n60s,0/1C000000", "line 2: the total falls"),
        ("now,sent,replay\n0s,0/2,0/1\n60s,0/4,0/3", ":column=2"),
        (" lsn\n-----\n 0/16B7410\n(1 row)\n", "only one column"),
        ("2024-01-31 09:00:00+00 0/FF000000\n", "only one column"),
        (
            "Time,09:00:00,09:01:00,09:02:00\nMiB/s,1,3,0",
            "the times run along it",
        ),
        (
            "* Record 1\nnow 2024-01-31 09:00:00+00\n",
            "only one column",
        ),
        ("time,wal\n0s,\n1s,\n", "column 2 (\"wal\") holds no values"),
        ("<table>\n<td>1s</td>", "HTML"),
        ("PK\u{3}\u{4}\0", "workbook"),
        ("[{\"time\": 1}]", "it is JSON, but not"),
        ("1x,30MiB/s\n1s,30MiB/s", "line 1"),
        ("length,B/s\n1s,-5", "negative"),
        ("time,rate\n", "no line holds"),
        (&"1s,1MiB/s\n".repeat(10_001), "limit of 10000"),
    ] {
        let refusal = read("", text).err().map(|bad| bad.0).unwrap_or_default();
        assert!(refusal.contains(words), "{text}: {refusal}");
    }
    let reset = read(":total=B", "0s,5\n1s,9\n2s,1").err().unwrap();
    assert!(reset.0.starts_with("line 3: the total falls"));
}

#[test]
fn lengths_keep_their_meaning_and_a_doubt_is_said() {
    for (options, text, steps, notice) in [
        ("", "1s,30MiB/s\n500ms, 0", "30MiB/s@1s+0@500ms", ""),
        (
            "",
            "8:00:00,1MiB/s\n0:10:00,0\n8:00:00,0",
            "1MiB/s@28800s+0@600s+0@28800s",
            "",
        ),
        (
            "",
            "3s,1MiB/s\n2s,0\n1s,0",
            "1MiB/s@3s+0@2s+0@1s",
            ":time=elapsed",
        ),
        (
            "",
            "0:00:00,1MiB/s\n13:00:00,0",
            "1MiB/s@46800s+0@46800s",
            "2 steps",
        ),
        (
            "",
            "1s,1MiB/s\n1s,0\nTotal,1MiB/s",
            "1MiB/s@1s+0@1s",
            "line 3 sums up",
        ),
        (
            "",
            "23:59:00,1MiB/s\n00:00:00,0",
            "1MiB/s@60s+0@60s",
            "2 steps",
        ),
        ("", "1s;1.125MiB/s", "1152KiB/s@1s", ""),
        ("", "2s,80MiB/s\n8s,0", "80MiB/s@2s+0@8s", ":time=elapsed"),
        (
            ":time=length",
            "1s,1MiB/s\n2s,0\n3s,0",
            "1MiB/s@1s+0@2s+0@3s",
            "",
        ),
        (
            "",
            "length,rate\n1s,1MiB/s\n2s,0\n3s,0",
            "1MiB/s@1s+0@2s+0@3s",
            "3 steps",
        ),
        ("", "0s,1MiB/s\n1s,NaN\n2s,0", "1MiB/s@2s+0@2s", "line 2"),
        (
            "",
            "0s,1MiB/s\n1s,0\n9s,0\n10s,0",
            "1MiB/s@1s+0@8s+0@1s+0@1s",
            "gap of 8.0 s",
        ),
    ] {
        let trace = read(options, text).unwrap();
        let said = trace.notices.join("\n");
        assert_eq!(trace.wal_rate.spell(), steps);
        assert!(
            said.contains(notice) && said.is_empty() == notice.is_empty(),
            "{text}: {said}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_table_is_refused_or_gives_steps_that_read_back(
        options in "(|:unit=B/s|:total=TiB|:amount=B|:time=elapsed:time_unit=h|:dates=%s|:column=1)",
        text in "((0|1|7s|1e18|1e400|-|NaN|1,234|1\\.5|é|\"|time|MiB/s|2024-01-0[12]|9:00:00|23:59:00|0/A|Total|1706745540){1,2}[,;|\t\n\n]){1,12}",
    ) {
        if let Ok(trace) = read(&options, &text) {
            prop_assert_eq!(WalRate::parse(&trace.wal_rate.spell()), Ok(trace.wal_rate));
        }
    }
}
