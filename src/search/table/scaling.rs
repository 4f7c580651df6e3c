//! HorizontalPodAutoscalers and PodDisruptionBudgets.

use serde_json::{Value, json};

use super::cell::{NONE, UNKNOWN, count, items, text};
use super::{AGE, Column, column};

/// kubectl names no more metrics than this.
const METRICS_SHOWN: usize = 2;

pub const AUTOSCALER: &[Column] = &[
    column("Reference", |object| {
        let target = &object["spec"]["scaleTargetRef"];
        format!("{}/{}", text(&target["kind"]), text(&target["name"])).into()
    }),
    column("Targets", targets),
    column("MinPods", |object| plain_or(&object["spec"]["minReplicas"], "<unset>").into()),
    column("MaxPods", |object| count(&object["spec"]["maxReplicas"]).into()),
    column("Replicas", |object| count(&object["status"]["currentReplicas"]).into()),
    AGE,
];

pub const DISRUPTION_BUDGET: &[Column] = &[
    column("Min Available", |object| plain_or(&object["spec"]["minAvailable"], "N/A").into()),
    column("Max Unavailable", |object| plain_or(&object["spec"]["maxUnavailable"], "N/A").into()),
    column("Allowed Disruptions", |object| count(&object["status"]["disruptionsAllowed"]).into()),
    AGE,
];

fn plain_or(value: &Value, absent: &str) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => absent.to_owned(),
    }
}

fn targets(object: &Value) -> Value {
    let (spec, status) = (&object["spec"], &object["status"]);
    let current = |index: usize| &status["currentMetrics"][index];
    let mut all =
        Vec::from_iter(items(&spec["metrics"]).enumerate().map(|(index, wanted)| metric(wanted, current(index))));
    // `autoscaling/v1` has fields for the CPU alone.
    if let wanted @ Value::Number(_) = &spec["targetCPUUtilizationPercentage"] {
        let cpu = |side: &str, percent| json!({"resource": {"name": "cpu", side: {"averageUtilization": percent}}});
        all.push(metric(&cpu("target", wanted), &cpu("current", &status["currentCPUUtilizationPercentage"])));
    }
    match all.split_at_checked(METRICS_SHOWN) {
        _ if all.is_empty() => NONE.into(),
        Some((shown, more @ [_, ..])) => format!("{} + {} more...", shown.join(", "), more.len()).into(),
        _ => all.join(", ").into(),
    }
}

fn metric(wanted: &Value, current: &Value) -> String {
    let sources = ["resource", "containerResource", "pods", "object", "external"];
    let Some(source) = sources.into_iter().find(|source| wanted[source].is_object()) else {
        return "<unknown type>".to_owned();
    };
    let target = &wanted[source]["target"];
    let field =
        ["averageValue", "averageUtilization"].into_iter().find(|field| !target[field].is_null()).unwrap_or("value");
    let shown = |amounts: &Value| match (field, &amounts[field]) {
        ("averageUtilization", Value::Number(percent)) => format!("{percent}%"),
        (_, amount) => plain_or(amount, UNKNOWN),
    };
    let both = format!("{}/{}", shown(&current[source]["current"]), shown(target));
    match (source, field) {
        ("resource" | "containerResource", _) => format!("{}: {both}", text(&wanted[source]["name"])),
        ("object" | "external", "averageValue") => format!("{both} (avg)"),
        _ => both,
    }
}
