use serde_json::Value;

use super::cell::{NONE, age, count, has_condition, is_deleting, items, text, text_or, time};
use super::{AGE, Column, column, wide};

pub const POD: &[Column] = &[
    column("Ready", ready),
    column("Status", |pod| status(pod).into()),
    column("Restarts", restarts),
    AGE,
    wide("IP", |pod| text_or(&pod["status"]["podIP"], NONE)),
    wide("Node", |pod| text_or(&pod["spec"]["nodeName"], NONE)),
    wide("Nominated Node", |pod| text_or(&pod["status"]["nominatedNodeName"], NONE)),
    wide("Readiness Gates", readiness_gates),
];

fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).filter(|container| container["restartPolicy"] == "Always")
}

fn is_sidecar(pod: &Value, container: &Value) -> bool {
    sidecars(pod).any(|sidecar| sidecar["name"] == container["name"])
}

fn init_statuses(pod: &Value) -> std::slice::Iter<'_, Value> {
    items(&pod["status"]["initContainerStatuses"])
}

/// The first init container that blocks the later containers, and its position.
fn blocking_init(pod: &Value) -> Option<(usize, &Value)> {
    let passed = |container: &Value| {
        container["state"]["terminated"]["exitCode"] == 0
            || (is_sidecar(pod, container) && container["started"] == true)
    };
    init_statuses(pod).enumerate().find(|(_, container)| !passed(container))
}

fn is_initializing(pod: &Value) -> bool {
    blocking_init(pod).is_some() && !has_condition(pod, "Initialized")
}

/// The statuses of the containers that run for as long as the Pod does.
fn long_running_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    init_statuses(pod).filter(|container| is_sidecar(pod, container)).chain(items(&pod["status"]["containerStatuses"]))
}

fn is_serving(container: &Value) -> bool {
    container["ready"] == true && container["state"]["running"].is_object()
}

fn ready(pod: &Value) -> Value {
    let total = items(&pod["spec"]["containers"]).len() + sidecars(pod).count();
    format!("{}/{total}", long_running_statuses(pod).filter(|container| is_serving(container)).count()).into()
}

fn restarts(pod: &Value) -> Value {
    let counted: Vec<_> =
        if is_initializing(pod) { init_statuses(pod).collect() } else { long_running_statuses(pod).collect() };
    let total: i64 = counted.iter().map(|container| count(&container["restartCount"])).sum();
    let ends = counted.iter().map(|container| &container["lastState"]["terminated"]["finishedAt"]);
    match ends.filter(|end| end.is_string()).max_by_key(|end| time(end)) {
        Some(last) if total > 0 => format!("{total} ({} ago)", age(last)).into(),
        _ => total.to_string().into(),
    }
}

/// Why a container is waiting or has ended.
fn state_reason(container: &Value) -> Option<String> {
    let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
    if let Some(reason) =
        [waiting, ended].into_iter().map(|state| text(&state["reason"])).find(|reason| !reason.is_empty())
    {
        return Some(reason.to_owned());
    }
    ended.is_object().then(|| match count(&ended["signal"]) {
        0 => format!("ExitCode:{}", ended["exitCode"]),
        signal => format!("Signal:{signal}"),
    })
}

fn status(pod: &Value) -> String {
    let (phase, reason) = (text(&pod["status"]["phase"]), text(&pod["status"]["reason"]));
    if is_deleting(pod) && reason == "NodeLost" {
        return "Unknown".into();
    }
    if is_deleting(pod) && !matches!(phase, "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    if let Some((position, container)) = blocking_init(pod).filter(|_| is_initializing(pod)) {
        let progress = || format!("{position}/{}", items(&pod["spec"]["initContainers"]).len());
        return format!(
            "Init:{}",
            state_reason(container).filter(|reason| reason != "PodInitializing").unwrap_or_else(progress)
        );
    }
    let containers = || items(&pod["status"]["containerStatuses"]);
    let has_failed =
        |container: &&Value| container["state"]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
    let failed = || containers().find(has_failed);
    let gated = items(&pod["status"]["conditions"]).any(|condition| condition["reason"] == "SchedulingGated");
    match containers().find_map(state_reason) {
        // One completed container does not make the Pod complete.
        Some(container_reason) if container_reason == "Completed" => match containers().any(is_serving) {
            true if has_condition(pod, "Ready") => "Running".into(),
            serving => {
                failed().and_then(state_reason).unwrap_or(if serving { "NotReady".into() } else { container_reason })
            }
        },
        Some(container_reason) => container_reason,
        None if gated => "SchedulingGated".into(),
        None if reason.is_empty() => phase.into(),
        None => reason.into(),
    }
}

fn readiness_gates(pod: &Value) -> Value {
    let gates = items(&pod["spec"]["readinessGates"]);
    match gates.len() {
        0 => NONE.into(),
        total => {
            let passed = gates.filter(|gate| has_condition(pod, text(&gate["conditionType"]))).count();
            format!("{passed}/{total}").into()
        }
    }
}
