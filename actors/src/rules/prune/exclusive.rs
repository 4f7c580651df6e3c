//! Values that only one object may have, such as a node port. The member refuses a renamed object with such a value
//! until the old object has gone.

use serde_json::Value;

use crate::object::{identity::Kind, pointer};

pub(crate) fn has_exclusive_values(kind: &Kind) -> bool {
    matches!(kind.as_str(), "Service" | "Ingress.networking.k8s.io" | "PriorityClass.scheduling.k8s.io")
}

/// Removes the exclusive values of `old` from `manifest`, and returns whether there were any. If the member accepts a
/// dry run of the result, then only `old` keeps the manifest from being applied.
///
/// `exists` says that the manifest's own object is on the member already.
pub(crate) fn remove_values_held_by(kind: &Kind, old: &Value, manifest: &mut Value, exists: bool) -> bool {
    let before = manifest.clone();
    match kind.name() {
        "Service" => {
            // An existing Service cannot change its cluster IP, even if the new IP is free.
            if !exists {
                remove_cluster_ips(&old["spec"], manifest);
            }
            remove_node_ports(&old["spec"], manifest);
        }
        "Ingress" => rename_paths(&old["spec"], manifest),
        _ if old["globalDefault"] == true && manifest["globalDefault"] == true => {
            pointer::remove(manifest, "/globalDefault");
        }
        _ => {}
    }
    *manifest != before
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn items_mut<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

pub(crate) fn cluster_ips(spec: &Value) -> Vec<Value> {
    let all = items(&spec["clusterIPs"]).chain([&spec["clusterIP"]]);
    all.filter(|address| address.is_string() && *address != "None").cloned().collect()
}

fn remove_cluster_ips(old: &Value, manifest: &mut Value) {
    let (taken, wanted) = (cluster_ips(old), cluster_ips(&manifest["spec"]));
    if !wanted.is_empty() && wanted.iter().all(|address| taken.contains(address)) {
        pointer::remove(manifest, "/spec/clusterIP");
        pointer::remove(manifest, "/spec/clusterIPs");
    }
}

fn remove_node_ports(old: &Value, manifest: &mut Value) {
    let taken = items(&old["ports"]).map(|port| &port["nodePort"]).chain([&old["healthCheckNodePort"]]);
    let taken: Vec<&Value> = taken.filter(|number| number.is_number()).collect();
    for port in items_mut(manifest, "/spec/ports").filter(|port| taken.contains(&&port["nodePort"])) {
        pointer::remove(port, "/nodePort");
    }
    if taken.contains(&&manifest["spec"]["healthCheckNodePort"]) {
        pointer::remove(manifest, "/spec/healthCheckNodePort");
    }
}

/// The admission webhooks of ingress controllers refuse a host and path that another Ingress has.
fn rename_paths(old: &Value, manifest: &mut Value) {
    for rule in items_mut(manifest, "/spec/rules") {
        let same_host = items(&old["rules"]).filter(|old_rule| old_rule["host"] == rule["host"]);
        let old_paths = same_host.flat_map(|old_rule| items(&old_rule["http"]["paths"]));
        let taken: Vec<&Value> = old_paths.map(|path| &path["path"]).collect();
        for path in items_mut(rule, "/http/paths").filter(|path| taken.contains(&&path["path"])) {
            let renamed = format!("/dry-run{}", path["path"].as_str().unwrap_or_default());
            pointer::set(path, "/path", renamed.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_old_object_holds_is_taken_out() {
        let service = |address: Option<&str>, ports: &[Option<u16>]| {
            let ports: Vec<_> = ports.iter().map(|number| json!({"port": 80, "nodePort": number})).collect();
            let mut service = json!({"spec": {"clusterIP": address, "ports": ports}});
            pointer::drop_nulls(&mut service);
            service
        };
        let ingress = |host: &str, paths: &[&str]| {
            let paths: Vec<_> = paths.iter().map(|path| json!({"path": path})).collect();
            json!({"spec": {"rules": [{"host": host, "http": {"paths": paths}}]}})
        };
        let routed = ingress("a.test", &["/x"]);
        let old = service(Some("10.0.0.9"), &[Some(30001)]);
        let headless = service(Some("None"), &[None]);
        let default = json!({"globalDefault": true});
        let cases = [
            ("Service", &old, old.clone(), false, Some(service(None, &[None]))),
            ("Service", &old, old.clone(), true, Some(service(Some("10.0.0.9"), &[None]))),
            (
                "Service",
                &old,
                service(None, &[Some(30001), Some(30002)]),
                false,
                Some(service(None, &[None, Some(30002)])),
            ),
            ("Service", &old, service(Some("10.0.0.8"), &[None]), false, None),
            ("Service", &headless, headless.clone(), false, None),
            (
                "Ingress",
                &routed,
                ingress("a.test", &["/x", "/y"]),
                false,
                Some(ingress("a.test", &["/dry-run/x", "/y"])),
            ),
            ("Ingress", &routed, ingress("a.test", &["/y"]), false, None),
            ("Ingress", &routed, ingress("b.test", &["/x"]), false, None),
            ("PriorityClass", &default, default.clone(), false, Some(json!({}))),
            ("PriorityClass", &json!({}), default.clone(), false, None),
        ];
        for (row, (kind, old, mut manifest, exists, expected)) in cases.into_iter().enumerate() {
            let removed = remove_values_held_by(&Kind::parse(kind), old, &mut manifest, exists);
            assert_eq!(removed.then_some(manifest), expected, "row {row}");
        }
    }
}
