//! Turns a run of results format 1 into one of format 2, as it is read. Nothing else knows of format 1.

use serde_json::{Map, Value, json};

/// A commit rate within this share of the one asked for was met.
const MET: f64 = 0.95;
/// The errors that the model was known to have before its results stated their own.
const MODEL_ERROR: f64 = 0.15;
const MODEL_ERROR_WITH_LOSS: f64 = 0.25;
/// What a cluster had of its first standby alone, and would now pass for the deciding one's.
const OF_THE_FIRST_STANDBY: [&str; 9] = [
    "measured_rtt_ms",
    "loaded_rtt_ms",
    "send_buffer_bytes",
    "tcp",
    "link_counters",
    "time_shares",
    "cpu",
    "io",
    "replay",
];

/// `run` is an object. A field of the wrong type stays as it is, for the reader to refuse.
pub fn migrate(run: &mut Value) {
    run["format"] = 2.into();
    if run["answer"].is_null() && run["standby"].is_object() {
        run["answer"] = answer_of_a_standby(run);
    }
    name_the_warnings(run);
    describe_the_second_run(run);
    state_the_models_error(run);
    move_figures_to_the_deciding_standby(run);
    let Some(run) = run.as_object_mut() else {
        return;
    };
    let standbys = run.get_mut("standbys").and_then(Value::as_array_mut);
    for standby in standbys
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        complete(standby, "outlook");
        if let Some(Value::Object(outlook)) = standby.remove("outlook") {
            standby.extend(outlook);
        }
    }
    complete(run, "standby");
}

/// The first results said only whether the standby kept up.
fn answer_of_a_standby(run: &Value) -> Value {
    let asked = run["settings"]["commit_rate"].as_str();
    let asked = asked.and_then(|rate| rate.parse::<f64>().ok());
    let (keeps_up, summary) = (
        run["standby"]["keeps_up"] == true,
        &run["standby"]["summary"],
    );
    let (is_carried, reason) = match run["commits_per_second"].as_f64().zip(asked) {
        Some((made, asked)) if made < MET * asked => (
            false,
            format!("Only {made:.0} of {asked} commits a second are made."),
        ),
        _ => (keeps_up, summary.as_str().unwrap_or_default().to_owned()),
    };
    let peak = |unit| Some(&run["lag"]["apply"][unit]).filter(|_| keeps_up);
    json!({
        "verdict": if is_carried { "yes" } else { "no" },
        "reason": reason,
        "peak_lag_ms": peak("max_ms"),
        "peak_lag_bytes": peak("max_bytes"),
    })
}

/// `owner` is a run or one of its standbys, and has its outlook under `key`.
fn complete(owner: &mut Map<String, Value>, key: &str) {
    if let Some(answer) = owner.get_mut("answer").filter(|it| it.is_object()) {
        answer["falls_behind"] =
            (answer["verdict"] == "no" && answer["peak_lag_ms"].is_null()).into();
    }
    // Its headroom was over the mean rate.
    if let Some(outlook) = owner.get_mut(key).filter(|it| it.is_object()) {
        let mean = outlook["wal_bytes_per_second"].as_f64();
        outlook["peak_wal_bytes_per_second"] = mean.unwrap_or(0.0).into();
    }
}

/// The first results had no word for a warning, and none at all for a run that had not settled.
fn name_the_warnings(run: &mut Value) {
    if run["settled"] == false && run["warnings"].as_array().is_none_or(Vec::is_empty) {
        run["warnings"] = json!(["throughput never settled"]);
        run["warning_kinds"] = json!(["never-settled"]);
    } else if run["warning_kinds"].is_null() && run["warnings"].is_array() {
        run["warning_kinds"] = run["warnings"].clone();
    }
}

/// The first results had only its figures.
fn describe_the_second_run(run: &mut Value) {
    let Some(outcome) = run
        .pointer_mut("/advice/verified")
        .filter(|it| it.is_object())
    else {
        return;
    };
    let figures = outcome["ratio"].as_f64().zip(outcome["limit"].as_str());
    if let Some((ratio, limit)) = figures.filter(|_| outcome["summary"].is_null()) {
        let summary =
            format!("With that, throughput is {ratio:.2}x, and the next limit is {limit}.");
        outcome["summary"] = summary.into();
    }
}

fn state_the_models_error(run: &mut Value) {
    if run["link"] == "model" && run["model"].is_null() && run["error"].is_null() {
        let is_lossy = run["settings"]["loss"]
            .as_str()
            .is_some_and(|it| it != "0%");
        let error = if is_lossy {
            MODEL_ERROR_WITH_LOSS
        } else {
            MODEL_ERROR
        };
        run["model"] = json!({ "error": error });
    }
}

fn move_figures_to_the_deciding_standby(run: &mut Value) {
    let is_deciding = |it: &&Value| it["name"] == run["cluster"]["deciding_standby"];
    let others = run["standbys"].as_array().into_iter().flatten().skip(1);
    let Some(deciding) = others
        .filter(|_| run["cluster"].is_object())
        .find(is_deciding)
        .cloned()
    else {
        return;
    };
    for field in [
        "bytes_per_second",
        "applied_bytes_per_second",
        "lag",
        "series",
        "reconnects",
    ] {
        run[field] = deciding[field].clone();
    }
    run["standby"] = deciding["outlook"].clone();
    for field in OF_THE_FIRST_STANDBY {
        run[field] = Value::Null;
    }
}
