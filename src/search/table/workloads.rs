use jiff::Timestamp;
use serde_json::Value;

use super::cell::{NONE, age, between, count, has_condition, is_deleting, items, join, pairs, text, text_or, time};
use super::{AGE, Column, column, wide};

const CONTAINERS: Column = wide("Containers", |object| containers(object, "name"));
const IMAGES: Column = wide("Images", |object| containers(object, "image"));
const SELECTOR: Column = wide("Selector", selector);
const READY_OF_DESIRED: Column = column("Ready", |object| {
    format!("{}/{}", count(&object["status"]["readyReplicas"]), count(&object["spec"]["replicas"])).into()
});

pub const DEPLOYMENT: &[Column] = &[
    READY_OF_DESIRED,
    column("Up-to-date", |object| counted(object, "updatedReplicas")),
    column("Available", |object| counted(object, "availableReplicas")),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const REPLICA_SET: &[Column] = &[
    column("Desired", |object| count(&object["spec"]["replicas"]).into()),
    column("Current", |object| counted(object, "replicas")),
    column("Ready", |object| counted(object, "readyReplicas")),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const STATEFUL_SET: &[Column] = &[READY_OF_DESIRED, AGE, CONTAINERS, IMAGES];

pub const DAEMON_SET: &[Column] = &[
    column("Desired", |object| counted(object, "desiredNumberScheduled")),
    column("Current", |object| counted(object, "currentNumberScheduled")),
    column("Ready", |object| counted(object, "numberReady")),
    column("Up-to-date", |object| counted(object, "updatedNumberScheduled")),
    column("Available", |object| counted(object, "numberAvailable")),
    column("Node Selector", |object| join(pairs(&object["spec"]["template"]["spec"]["nodeSelector"]), NONE)),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const JOB: &[Column] = &[
    column("Status", job_status),
    column("Completions", completions),
    column("Duration", |job| {
        let end = time(&job["status"]["completionTime"]).unwrap_or_else(Timestamp::now);
        time(&job["status"]["startTime"]).map(|start| between(start, end)).unwrap_or_default().into()
    }),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const CRON_JOB: &[Column] = &[
    column("Schedule", |cron| text_or(&cron["spec"]["schedule"], "")),
    column("Timezone", |cron| text_or(&cron["spec"]["timeZone"], NONE)),
    column("Suspend", |cron| if cron["spec"]["suspend"] == true { "True" } else { "False" }.into()),
    column("Active", |cron| items(&cron["status"]["active"]).len().into()),
    column("Last Schedule", |cron| match &cron["status"]["lastScheduleTime"] {
        Value::Null => NONE.into(),
        last => age(last).into(),
    }),
    AGE,
    wide("Containers", |cron| containers(&cron["spec"]["jobTemplate"], "name")),
    wide("Images", |cron| containers(&cron["spec"]["jobTemplate"], "image")),
    wide("Selector", |cron| selector(&cron["spec"]["jobTemplate"])),
];

fn counted(object: &Value, field: &str) -> Value {
    count(&object["status"][field]).into()
}

fn containers(object: &Value, field: &str) -> Value {
    join(items(&object["spec"]["template"]["spec"]["containers"]).map(|container| text(&container[field])), "")
}

fn selector(object: &Value) -> Value {
    let selector = serde_json::from_value::<k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector>(
        object["spec"]["selector"].clone(),
    );
    let selector = selector.ok().and_then(|selector| kube::core::Selector::try_from(selector).ok());
    join(selector.map(|selector| selector.to_string()), NONE)
}

fn job_status(job: &Value) -> Value {
    let first = |names: &[&'static str]| names.iter().copied().find(|name| has_condition(job, name));
    (first(&["Complete", "Failed"]))
        .or(is_deleting(job).then_some("Terminating"))
        .or_else(|| first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .into()
}

fn completions(job: &Value) -> Value {
    let succeeded = count(&job["status"]["succeeded"]);
    match (job["spec"]["completions"].as_i64(), count(&job["spec"]["parallelism"])) {
        (Some(wanted), _) => format!("{succeeded}/{wanted}"),
        (None, 0 | 1) => format!("{succeeded}/1"),
        (None, parallel) => format!("{succeeded}/1 of {parallel}"),
    }
    .into()
}
