//! Karmada's built-in retain rules. They name the fields that keep their value on the member, whatever the manifest
//! says.

use serde_json::Value;

use crate::{object::pointer, rules::manifest::options::Retain};

pub(super) fn rule(manifest: &Value) -> Option<Retain> {
    Some(match (manifest["apiVersion"].as_str()?, manifest["kind"].as_str()?) {
        ("v1", "Service") => service,
        ("v1", "ServiceAccount") => service_account,
        ("v1", "Pod") => pod,
        ("v1", "PersistentVolumeClaim") => |body, live| copy(body, live, &["/spec/volumeName"]),
        ("v1", "PersistentVolume") => |body, live| copy(body, live, &["/spec/claimRef"]),
        ("v1", "Secret") if manifest["type"] == "kubernetes.io/service-account-token" => {
            |body, live| copy(body, live, &["/data"])
        }
        ("batch/v1", "Job") => {
            |body, live| copy(body, live, &["/spec/selector/matchLabels", "/spec/template/metadata/labels"])
        }
        _ => return None,
    })
}

/// For a kind whose bundled customization Fleetcast was not given. These are the fields that those customizations keep.
pub(super) fn in_place_of_bundled(manifest: &Value) -> Option<Retain> {
    let (group, _) = manifest["apiVersion"].as_str()?.split_once('/')?;
    Some(match (group, manifest["kind"].as_str()?) {
        ("apps.kruise.io", "BroadcastJob") => |body, live| copy(body, live, &["/spec/template/metadata/labels"]),
        _ if group == "argoproj.io" || group.ends_with(".fluxcd.io") => {
            |body, live| copy(body, live, &["/spec/suspend"])
        }
        _ => return None,
    })
}

fn copy(body: &mut Value, live: &Value, paths: &[&str]) {
    for path in paths {
        if let Some(value) = live.pointer(path) {
            pointer::set(body, path, value.clone());
        }
    }
}

/// If the manifest omits one of these fields, the server keeps the allocated value. So only a declared value is
/// replaced.
fn service(body: &mut Value, live: &Value) {
    for path in ["/spec/clusterIP", "/spec/clusterIPs", "/spec/healthCheckNodePort"] {
        if body.pointer(path).is_some() {
            copy(body, live, &[path]);
        }
    }
}

/// `imagePullSecrets` is an atomic list, so the member's items must be sent too. The server merges `secrets` by itself.
fn service_account(body: &mut Value, live: &Value) {
    let mut merged = body["imagePullSecrets"].as_array().cloned().unwrap_or_default();
    let found = live["imagePullSecrets"].as_array().map_or(&[][..], Vec::as_slice);
    if merged.iter().all(|declared| found.contains(declared)) {
        // The member has every declared item. Use the member's order, so that another order does not count as drift.
        merged.clear();
    }
    for entry in found {
        if !merged.contains(entry) {
            merged.push(entry.clone());
        }
    }
    if !merged.is_empty() {
        pointer::set(body, "/imagePullSecrets", merged.into());
    }
}

fn pod(body: &mut Value, live: &Value) {
    copy(body, live, &["/spec/nodeName", "/spec/serviceAccountName", "/spec/serviceAccount", "/spec/volumes"]);
    for list in ["containers", "initContainers"] {
        for at in 0..body["spec"][list].as_array().map_or(0, Vec::len) {
            let path = format!("/spec/{list}/{at}/volumeMounts");
            if let Some(mounts) = pointer::counterpart(body, live, &path) {
                pointer::set(body, &path, mounts.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_keeps_what_the_member_gave_it() {
        let pulls = |names: &[&str]| json!({"imagePullSecrets": names.iter().map(|name| json!({"name": name})).collect::<Value>()});
        let spec = |spec| json!({"spec": spec});
        let mounted = json!({"name": "app", "volumeMounts": [{"name": "token"}]});
        let cases = [
            (
                "Service",
                spec(json!({"healthCheckNodePort": 1})),
                spec(json!({"healthCheckNodePort": 2, "clusterIP": "10.0.0.9"})),
                spec(json!({"healthCheckNodePort": 2})),
            ),
            ("ServiceAccount", pulls(&["new"]), pulls(&["local"]), pulls(&["new", "local"])),
            ("ServiceAccount", pulls(&["ours"]), pulls(&["local", "ours"]), pulls(&["local", "ours"])),
            ("ServiceAccount", json!({}), json!({}), json!({})),
            ("PersistentVolumeClaim", json!({}), spec(json!({"volumeName": "v"})), spec(json!({"volumeName": "v"}))),
            ("PersistentVolume", json!({}), spec(json!({"claimRef": {}, "x": 1})), spec(json!({"claimRef": {}}))),
            (
                "Pod",
                spec(json!({"containers": [{"name": "app"}]})),
                spec(json!({"nodeName": "n", "containers": [{"name": "sidecar"}, mounted]})),
                spec(json!({"nodeName": "n", "containers": [mounted]})),
            ),
        ];
        for (kind, mut body, live, expected) in cases {
            rule(&json!({"apiVersion": "v1", "kind": kind})).unwrap()(&mut body, &live);
            assert_eq!(body, expected, "{kind}");
        }
        let secret = |type_| rule(&json!({"apiVersion": "v1", "kind": "Secret", "type": type_}));
        assert!(secret("Opaque").is_none() && secret("kubernetes.io/service-account-token").is_some());
    }
}
