//! Edits that server-side apply alone refuses, or gets wrong.

use serde_json::{Value, json};

use crate::harness::payloads::{manifests_from, payload};
use crate::harness::progress::*;
use crate::harness::*;

fn with_pod_spec(workload: Value, spec: Value) -> Value {
    merged(workload, json!({"spec": {"template": {"spec": spec}}}))
}

fn with_container(mut workload: Value, fields: Value) -> Value {
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    *container = merged(container.take(), fields);
    workload
}

fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn variables(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

#[tokio::test]
async fn a_field_that_the_server_would_restore_from_its_alias_goes_or_changes() {
    let t = Fixture::new().await;
    let web = |spec: Value| with_pod_spec(deployment("web", 1), spec);
    t.deliver("app", &[&web(json!({"serviceAccountName": "admin"}))]).await;
    for (spec, expected) in [
        (json!({}), Value::Null),
        (json!({"serviceAccount": "old"}), json!("old")),
        (json!({"serviceAccount": "new"}), json!("new")),
        (json!({"serviceAccountName": "other"}), json!("other")),
        (json!({"serviceAccountName": ""}), Value::Null),
    ] {
        let before = t.a.read(&web(json!({}))).await["metadata"]["generation"].as_u64().expect("a generation");
        t.redeliver("app", &[&web(spec.clone())]).await;
        let live = t.a.read(&web(json!({}))).await;
        assert_eq!(
            (&pod_spec(&live)["serviceAccountName"], &live["metadata"]["generation"]),
            (&expected, &json!(before + 1)),
            "{spec}"
        );
    }
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn similar_keys_with_one_value_are_not_taken_for_aliases() {
    let t = Fixture::new().await;
    t.deliver("app", &[&config_map("settings", json!({"host": "a", "port": "1"}))]).await;
    t.a.patch(&config_map("settings", json!({})), json!({"data": {"hostname": "a"}})).await;
    t.redeliver("app", &[&config_map("settings", json!({"port": "1"}))]).await;
    assert_eq!(t.a.read(&config_map("settings", json!({}))).await["data"], json!({"hostname": "a", "port": "1"}));
}

#[tokio::test]
async fn a_default_of_the_other_member_of_a_union_goes_on_an_edit_and_on_an_adoption() {
    let t = Fixture::new().await;
    let probed = |probe| with_container(deployment("probed", 1), json!({"livenessProbe": probe}));
    let mounting = |volume| with_pod_spec(deployment("mounting", 1), json!({"volumes": [volume]}));
    let before = [
        deployment("web", 1),
        workload("StatefulSet", "db"),
        probed(json!({"httpGet": {"port": 80}})),
        mounting(json!({"name": "data"})),
    ];
    let after = [
        merged(before[0].clone(), json!({"spec": {"strategy": {"type": "Recreate"}}})),
        merged(before[1].clone(), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
        probed(json!({"exec": {"command": ["true"]}})),
        mounting(json!({"name": "data", "configMap": {"name": "settings"}})),
    ];
    for is_adoption in [false, true] {
        if is_adoption {
            for manifest in &before {
                t.a.create(manifest).await;
            }
        } else {
            t.deliver("app", &before.each_ref()).await;
        }
        let old = t.a.patch(&before[0], json!({"spec": {"revisionHistoryLimit": 3}})).await;
        t.hub.apply("tests", &t.new_work("app", json!({"manifests": after, "onConflict": "Adopt"}))).await;
        t.wait_condition("app", "Applied", "True").await;

        let web = t.a.read(&old).await;
        assert_eq!((uid(&web), &web["spec"]["strategy"]), (uid(&old), &json!({"type": "Recreate"})));
        assert_eq!(web["spec"]["revisionHistoryLimit"], 3);
        assert_eq!(t.a.read(&after[1]).await["spec"]["updateStrategy"], json!({"type": "OnDelete"}));
        assert_eq!(pod_spec(&t.a.read(&after[2]).await)["containers"][0]["livenessProbe"]["httpGet"], Value::Null);
        assert_eq!(pod_spec(&t.a.read(&after[3]).await)["volumes"][0]["emptyDir"], Value::Null);
        t.assert_quiet_across_restart().await;

        t.hub.apply("tests", &t.new_work("app", json!({"manifests": before}))).await;
        t.wait_condition("app", "Applied", "True").await;
        assert_eq!(t.a.read(&old).await["spec"]["strategy"]["type"], "RollingUpdate");
        t.remove_work("app").await;
    }
}

#[tokio::test]
async fn repeated_list_keys_arrive_exactly_and_are_edited_repaired_and_suspended() {
    let t = Fixture::new().await;
    let web = |env: &Value| with_container(deployment("web", 2), json!({"env": env, "stdin": false}));
    let has_env = |env: Value| move |live: &Value| pod_spec(live)["containers"][0]["env"] == env;
    let first = variables(&[("MODE", "a"), ("COPY", "$(MODE)"), ("MODE", "b"), ("OLD", "1")]);
    t.deliver("app", &[&web(&first)]).await;
    assert!(has_env(first.clone())(&t.a.read(&web(&first)).await));
    t.assert_quiet_across_restart().await;

    let second = variables(&[("MODE", "a"), ("MODE", "c")]);
    t.redeliver("app", &[&web(&second)]).await;
    let mut live = t.a.read(&web(&second)).await;
    assert!(has_env(second.clone())(&live), "{live}");
    let mut containers = live["spec"]["template"]["spec"]["containers"].take();
    containers[0]["env"][1]["value"] = json!("by hand");
    containers.as_array_mut().expect("a list").push(json!({"name": "proxy", "image": "proxy:1"}));
    t.a.patch(&live, with_pod_spec(json!({}), json!({"containers": containers}))).await;
    t.a.wait(&live, "to be repaired", has_env(second.clone())).await;

    t.suspend_until("app", "Suspended").await;
    t.redeliver("app", &[&web(&first)]).await;
    assert_eq!(t.a.read(&live).await["spec"]["replicas"], 0);
    t.resume_work("app").await;
    t.assert_quiet_across_restart().await;

    let single = variables(&[("MODE", "d")]);
    t.redeliver("app", &[&web(&single)]).await;
    let live = t.a.read(&live).await;
    assert!(has_env(single)(&live) && pod_spec(&live)["containers"][1]["name"] == "proxy", "{live}");
    assert_eq!(live["spec"]["replicas"], 2);
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn a_list_key_that_was_edited_by_hand_is_repaired() {
    let t = Fixture::new().await;
    let unnamed = merged(service("unnamed"), json!({"spec": {"ports": [{"port": 80}]}}));
    t.deliver("app", &[&service("named"), &unnamed]).await;
    for manifest in [service("named"), unnamed] {
        let original = t.a.read(&manifest).await;
        let edited = merged(original["spec"]["ports"][0].clone(), json!({"port": 81}));
        t.a.patch(&manifest, json!({"spec": {"ports": [edited]}})).await;
        t.a.wait(&manifest, "to have one port, 80", |live| live["spec"] == original["spec"]).await;
    }
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn another_writers_item_is_not_removed_to_make_a_manifest_valid() {
    let t = Fixture::new().await;
    let web = with_pod_spec(deployment("web", 1), json!({"volumes": [{"name": "logs", "emptyDir": {}}]}));
    t.deliver("app", &[&web]).await;
    let sidecar =
        json!({"name": "shipper", "image": "shipper:1", "volumeMounts": [{"name": "logs", "mountPath": "/logs"}]});
    t.a.apply("injector", &with_pod_spec(reference("apps/v1", "Deployment", "web"), json!({"containers": [sidecar]})))
        .await;
    let before = t.a.read(&web).await;
    let renamed = with_container(deployment("web", 1), json!({"name": "renamed"}));
    t.edit_work("app", json!({"manifests": [annotated(renamed, ON_IMMUTABLE, "Recreate")]})).await;
    t.wait_verdict("app", "Applied", "ApplyFailed", "volumeMounts").await;
    let after = t.a.read(&web).await;
    assert_eq!((uid(&after), &after["spec"]), (uid(&before), &before["spec"]));
}

#[tokio::test]
async fn another_writers_limit_is_not_removed_to_make_room_for_a_request() {
    let t = Fixture::new().await;
    let with = |resources| with_container(deployment("web", 1), json!({"resources": resources}));
    let web = with(json!({"requests": {"memory": "256Mi"}}));
    t.deliver("app", &[&web]).await;
    t.a.apply("an-admin", &with(json!({"limits": {"memory": "512Mi"}}))).await;
    t.edit_work("app", json!({"manifests": [with(json!({"requests": {"memory": "1Gi"}}))]})).await;
    t.wait_verdict("app", "Applied", "ApplyFailed", "memory limit").await;
    assert_eq!(pod_spec(&t.a.read(&web).await)["containers"][0]["resources"]["limits"]["memory"], "512Mi");
}

#[tokio::test]
async fn recreate_keeps_an_object_for_a_taken_address_a_quota_or_a_rule_about_labels() {
    let t = Fixture::new().await;
    let recreated = |manifest, fields| annotated(merged(manifest, fields), ON_IMMUTABLE, "Recreate");
    let claim = |name: &str, class: &str, team: &str| {
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        recreated(
            reference("v1", "PersistentVolumeClaim", name),
            json!({"metadata": {"labels": {"team": team}}, "spec": spec}),
        )
    };
    let before =
        [recreated(service("moved"), json!({})), claim("reclassed", "slow", "a"), claim("relabelled", "slow", "a")];
    t.deliver("app", &before.each_ref()).await;
    t.a.patch(&before[2], json!({"spec": {"volumeName": "bound"}})).await;
    let taken = t.a.create(&service("other")).await["spec"]["clusterIP"].take();
    let none = json!({"fast.storageclass.storage.k8s.io/persistentvolumeclaims": "0"});
    let quota = t.a.create(&merged(reference("v1", "ResourceQuota", "fast"), json!({"spec": {"hard": none}}))).await;
    t.a.patch_status(&quota, json!({"hard": none, "used": none})).await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "resources": ["persistentvolumeclaims"],
        "resourceNames": ["relabelled", "probe"], "operations": ["UPDATE"]});
    let validations = json!([{"expression": "object.metadata.labels.team == oldObject.metadata.labels.team"}]);
    t.a.enforce(json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations})).await;
    let probe = t.a.create(&claim("probe", "slow", "a")).await;
    let unique = || fastrand::u32(..).to_string();
    let relabel =
        async || t.a.try_patch(&probe, None, json!({"metadata": {"labels": {"team": unique()}}})).await.is_ok();
    eventually("the policy to hold", relabel, |is_accepted| !is_accepted).await;
    let create = async || t.a.try_create(&claim(&unique(), "fast", "a")).await.is_ok();
    eventually("the quota to hold", create, |is_accepted| !is_accepted).await;
    let mut old = Vec::new();
    for manifest in &before {
        old.push(t.a.read(manifest).await);
    }

    let moved = recreated(service("moved"), json!({"spec": {"clusterIP": taken}}));
    t.edit_work(
        "app",
        json!({"manifests": [moved, claim("reclassed", "fast", "a"), claim("relabelled", "slow", "b")]}),
    )
    .await;
    let failed = t.wait_verdict("app", "Applied", "ApplyFailed", "").await;
    assert_eq!(failed["status"]["summary"]["applied"], 0, "{failed}");
    for object in old {
        assert_eq!(t.a.read(&object).await, object);
    }
}

#[tokio::test]
async fn an_emptied_map_and_unusual_characters_reach_a_custom_object_exactly() {
    let t = Fixture::new().await;
    let mut crd = widget_crd(&t.group());
    let config = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"typed": config}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": spec});
    t.a.install(&crd).await;
    let text = "a\u{7f}b\u{85} c\u{2028} d\u{9b}e\u{feff}f\u{ffff}😀";
    t.deliver("app", &[&widget(&t.group(), "w", json!({"typed": {"a": "1"}, "free": {"a": 1}, "text": text}))]).await;
    for spec in [
        json!({"typed": {"a": "2"}, "free": {"a": 1}, "text": text}),
        json!({"typed": {}, "free": {}}),
        json!({"free": {"k".repeat(2000): 1}}),
    ] {
        let manifest = widget(&t.group(), "w", spec.clone());
        t.redeliver("app", &[&manifest]).await;
        assert_eq!(t.a.read(&manifest).await["spec"], spec);
    }
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn a_dropped_field_that_stays_is_named_and_only_a_wrong_value_is_not_applied() {
    let t = Fixture::new().await;
    let with_spec = |name, spec| merged(service(name), json!({"spec": spec}));
    let headless = with_spec("headless", json!({"clusterIP": "None"}));
    let defaulted = with_spec("defaulted", json!({"sessionAffinity": "None"}));
    let shared = config_map("shared", json!({"a": "1", "b": "1"}));
    t.deliver("app", &[&headless, &defaulted, &shared, &service("allocated")]).await;
    let address = t.a.read(&service("allocated")).await["spec"]["clusterIP"].take();
    t.redeliver("app", &[&headless, &defaulted, &shared, &with_spec("allocated", json!({"clusterIP": address}))]).await;
    t.a.apply("another-tool", &config_map("shared", json!({"b": "1"}))).await;

    let mut dropped =
        [service("headless"), service("defaulted"), config_map("shared", json!({"a": "1"})), service("allocated")];
    t.edit_work("app", json!({"manifests": dropped})).await;
    t.wait_verdict("app", "Applied", "ApplyFailed", "dropped /spec/clusterIP, but the member keeps the old value")
        .await;
    t.assert_quiet_across_restart().await;
    let work = t.hub.read(&work("app")).await;
    assert_eq!(entry(&work, "defaulted")["message"], Value::Null);
    for (name, words) in [("shared", "/data/b, but another field manager"), ("allocated", "is allocated")] {
        assert!(entry(&work, name)["applied"] == true && says(entry(&work, name), words), "{work}");
    }

    dropped[0] = headless;
    t.redeliver("app", &dropped.each_ref()).await;
    assert_eq!(our_annotations(&t.a.read(&dropped[0]).await), ["hash", "owner", "seal"]);
}

#[tokio::test]
async fn replicas_that_a_manifest_drops_keep_their_value_even_during_a_suspension() {
    let t = Fixture::new().await;
    for name in ["running", "suspended"] {
        t.deliver(name, &[&deployment(name, 5)]).await;
        if name == "suspended" {
            t.suspend_until(name, "Suspended").await;
        }
        t.redeliver(name, &[&workload("Deployment", name)]).await;
        t.resume_work(name).await;
        t.redeliver(name, &[&running_image(workload("Deployment", name), "app:2")]).await;
        assert_eq!(t.a.read(&deployment(name, 5)).await["spec"]["replicas"], 5, "{name}");
        t.a.scale(&deployment(name, 5), 7).await;
        t.redeliver(name, &[&running_image(workload("Deployment", name), "app:3")]).await;
        assert_eq!(t.a.read(&deployment(name, 5)).await["spec"]["replicas"], 7, "{name}");
    }
}

#[tokio::test]
async fn recreate_replaces_whatever_the_wording_and_never_for_a_manifest_that_cannot_be_created() {
    let t = Fixture::new().await;
    let class = |fields: Value| {
        let class = merged(
            reference("storage.k8s.io/v1", "StorageClass", &t.namespace),
            json!({"provisioner": "example.com/disk"}),
        );
        annotated(merged(class, fields), ON_IMMUTABLE, "Recreate")
    };
    let first = class(json!({"parameters": {"speed": "slow"}}));
    t.deliver("app", &[&first]).await;
    let old = t.a.read(&first).await;
    t.redeliver("app", &[&class(json!({"parameters": {"speed": "fast"}}))]).await;
    let new = t.a.read(&first).await;
    assert!(uid(&new) != uid(&old) && new["parameters"]["speed"] == "fast", "{new}");

    let rule = json!({"apiGroups": ["storage.k8s.io"], "apiVersions": ["*"], "resources": ["storageclasses"],
        "resourceNames": [t.namespace], "operations": ["CREATE"]});
    let validations = json!([{"expression": "object.parameters.speed != 'forbidden'"}]);
    t.a.enforce(json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations})).await;
    let forbidden = class(json!({"parameters": {"speed": "forbidden"}}));
    let refusal = async || t.a.try_create(&forbidden).await.expect_err("a refusal").to_string();
    eventually("the policy to hold", refusal, |error| error.contains("ValidatingAdmissionPolicy")).await;
    for manifest in [forbidden.clone(), class(json!({"provisioner": "not a name!"}))] {
        t.edit_work("app", json!({"manifests": [manifest]})).await;
        t.wait_verdict("app", "Applied", "ApplyFailed", "").await;
        assert_eq!(uid(&t.a.read(&first).await), uid(&new));
    }
}

#[tokio::test]
async fn doubles_are_exact_in_both_directions_and_at_rest() {
    let t = Fixture::new().await;
    let mut random = fastrand::Rng::with_seed(84);
    let doubles: Vec<f64> = (0..200).map(|index| random.f64() * 10_f64.powi(index % 24 - 12)).collect();
    let manifest = widget(&t.serve_widgets().await, "w", json!({"doubles": doubles}));
    t.deliver("app", &[&manifest]).await;
    assert_eq!(t.a.read(&manifest).await["spec"], manifest["spec"]);
    t.a.patch_status(&manifest, manifest["spec"].clone()).await;
    t.wait_entry_for("app", &manifest, |entry| entry["status"] == manifest["spec"]).await;
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn a_manifest_over_a_limit_fails_alone_and_its_object_stays() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    let (small, settings) = (widget(&group, "w", json!({})), config_map("settings", json!({})));
    t.deliver("app", &[&small]).await;
    for (name, maps, words) in [("huge", 800_000, "larger than 3 MiB"), ("dense", 100_000, "limit of 40000 maps")] {
        let items = format!("[{}]", vec![r#"{"a":1}"#; maps].join(","));
        let manifest = widget(&group, "w", json!("ITEMS")).to_string().replace(r#""ITEMS""#, &items);
        t.hub.create(&payload(name, &format!("[{manifest},{settings}]"))).await;
        t.edit_work("app", merged(manifests_from(name), json!({"manifests": []}))).await;
        let work = t.wait_entry_says("app", "w", words).await;
        assert_eq!((&entry(&work, "settings")["applied"], &t.a.read(&small).await["spec"]), (&json!(true), &json!({})));
    }
}
