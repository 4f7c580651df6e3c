use serde_json::Value;

use super::cell::{NONE, UNKNOWN, age, count, is_deleting, items, join, pairs, text, text_or};
use super::{AGE, Column, column, wide};

const DATA: Column = column("Data", |object| {
    let keys = |field: &str| object[field].as_object().map_or(0, serde_json::Map::len);
    (keys("data") + keys("binaryData")).into()
});
const PHASE: Column =
    column(
        "Status",
        |object| {
            if is_deleting(object) { "Terminating".into() } else { text_or(&object["status"]["phase"], "") }
        },
    );
const STORAGE_CLASS: Column = column("StorageClass", |object| text_or(&object["spec"]["storageClassName"], ""));
const ATTRIBUTES_CLASS: Column =
    column("VolumeAttributesClass", |object| text_or(&object["spec"]["volumeAttributesClassName"], "<unset>"));
const VOLUME_MODE: Column = wide("VolumeMode", |object| text_or(&object["spec"]["volumeMode"], "<unset>"));

pub const CONFIG_MAP: &[Column] = &[DATA, AGE];
pub const SECRET: &[Column] = &[column("Type", |secret| text_or(&secret["type"], "")), DATA, AGE];
pub const NAMESPACE: &[Column] = &[PHASE, AGE];

pub const SERVICE: &[Column] = &[
    column("Type", |service| text_or(&service["spec"]["type"], "")),
    column("Cluster-IP", |service| text_or(&service["spec"]["clusterIP"], NONE)),
    column("External-IP", external_addresses),
    column("Port(s)", |service| join(items(&service["spec"]["ports"]).map(port), NONE)),
    AGE,
    wide("Selector", |service| join(pairs(&service["spec"]["selector"]), NONE)),
];

pub const INGRESS: &[Column] = &[
    column("Class", |ingress| text_or(&ingress["spec"]["ingressClassName"], NONE)),
    column("Hosts", |ingress| join(items(&ingress["spec"]["rules"]).map(|rule| text(&rule["host"])), "*")),
    column("Address", |ingress| join(balancer_addresses(ingress), "")),
    column("Ports", |ingress| if items(&ingress["spec"]["tls"]).len() > 0 { "80, 443" } else { "80" }.into()),
    AGE,
];

pub const NODE: &[Column] = &[
    column("Status", node_status),
    column("Roles", node_roles),
    AGE,
    column("Version", |node| text_or(&node["status"]["nodeInfo"]["kubeletVersion"], "")),
    wide("Internal-IP", |node| node_address(node, "InternalIP")),
    wide("External-IP", |node| node_address(node, "ExternalIP")),
    wide("OS-Image", |node| text_or(&node["status"]["nodeInfo"]["osImage"], UNKNOWN)),
    wide("Kernel-Version", |node| text_or(&node["status"]["nodeInfo"]["kernelVersion"], UNKNOWN)),
    wide("Container-Runtime", |node| text_or(&node["status"]["nodeInfo"]["containerRuntimeVersion"], UNKNOWN)),
];

pub const EVENT: &[Column] = &[
    column("Last Seen", |event| {
        let times = [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["firstTimestamp"]];
        age(times.into_iter().find(|time| time.is_string()).unwrap_or(&event["eventTime"])).into()
    }),
    column("Type", |event| text_or(&event["type"], "")),
    column("Reason", |event| text_or(&event["reason"], "")),
    column("Object", |event| {
        let about = &event["involvedObject"];
        format!("{}/{}", text(&about["kind"]).to_lowercase(), text(&about["name"])).into()
    }),
    column("Message", |event| text(&event["message"]).trim().into()),
    wide("Count", |event| count(&event["series"]["count"]).max(count(&event["count"])).max(1).into()),
];

pub const CLAIM: &[Column] = &[
    PHASE,
    column("Volume", |claim| text_or(&claim["spec"]["volumeName"], "")),
    column("Capacity", |claim| text_or(&claim["status"]["capacity"]["storage"], "")),
    column("Access Modes", |claim| access_modes(&claim["status"])),
    STORAGE_CLASS,
    ATTRIBUTES_CLASS,
    AGE,
    VOLUME_MODE,
];

pub const VOLUME: &[Column] = &[
    column("Capacity", |volume| text_or(&volume["spec"]["capacity"]["storage"], "")),
    column("Access Modes", |volume| access_modes(&volume["spec"])),
    column("Reclaim Policy", |volume| text_or(&volume["spec"]["persistentVolumeReclaimPolicy"], "")),
    PHASE,
    column("Claim", |volume| match &volume["spec"]["claimRef"] {
        Value::Null => "".into(),
        claim => format!("{}/{}", text(&claim["namespace"]), text(&claim["name"])).into(),
    }),
    STORAGE_CLASS,
    ATTRIBUTES_CLASS,
    column("Reason", |volume| text_or(&volume["status"]["reason"], "")),
    AGE,
    VOLUME_MODE,
];

fn port(port: &Value) -> String {
    match count(&port["nodePort"]) {
        0 => format!("{}/{}", port["port"], text(&port["protocol"])),
        node_port => format!("{}:{node_port}/{}", port["port"], text(&port["protocol"])),
    }
}

fn balancer_addresses(object: &Value) -> impl Iterator<Item = &str> {
    let ingresses = items(&object["status"]["loadBalancer"]["ingress"]);
    ingresses.map(|ingress| ingress["ip"].as_str().unwrap_or(text(&ingress["hostname"])))
}

fn external_addresses(service: &Value) -> Value {
    let declared = items(&service["spec"]["externalIPs"]).map(text);
    match text(&service["spec"]["type"]) {
        "ExternalName" => text_or(&service["spec"]["externalName"], ""),
        "LoadBalancer" => join(balancer_addresses(service).chain(declared), "<pending>"),
        _ => join(declared, NONE),
    }
}

fn node_status(node: &Value) -> Value {
    let ready = match items(&node["status"]["conditions"]).find(|condition| condition["type"] == "Ready") {
        Some(condition) if condition["status"] == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    join([ready, if node["spec"]["unschedulable"] == true { "SchedulingDisabled" } else { "" }], "")
}

fn node_roles(node: &Value) -> Value {
    let labels = &node["metadata"]["labels"];
    let keys = labels.as_object().into_iter().flat_map(serde_json::Map::keys);
    let roles = keys.filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    join(std::collections::BTreeSet::from_iter(roles.chain(labels["kubernetes.io/role"].as_str())), NONE)
}

fn node_address(node: &Value, address_type: &str) -> Value {
    let found = items(&node["status"]["addresses"]).find(|address| address["type"] == address_type);
    join(found.map(|address| text(&address["address"])), NONE)
}

fn access_modes(spec_or_status: &Value) -> Value {
    let modes =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    let present =
        modes.into_iter().filter(|(mode, _)| items(&spec_or_status["accessModes"]).any(|listed| listed == mode));
    join(present.map(|(_, short)| short), "")
}
