use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    fields::changed_fields,
    may_expose_secret,
    refusal::Refusal,
    results::{MemberPreview, Results},
};
use crate::{
    api::{FieldChange, FieldOp, ObjectAction, ObjectChange},
    object::{
        identity::{Identity, Key, Kind},
        size::size_of,
    },
};

fn summary(kind: &str, before: Value, after: Value) -> Vec<String> {
    let show = |value: Option<Value>| value.map(|value| format!(" {value}")).unwrap_or_default();
    let line = |FieldChange { op, path, before, after, lines }| {
        format!("{op:?} {path}{}{}{}", show(before), show(after), lines.unwrap_or_default())
    };
    changed_fields(&Kind::parse(kind), before, after).into_iter().map(line).collect()
}

#[test]
fn a_change_is_named_by_the_shortest_path_that_holds_on_every_member() {
    let named = |name: &str, value: i32| json!({"name": name, "value": value});
    let cases = [
        (
            json!({"a": 1, "b": 2}),
            json!({"a": 3, "c": {"d": 4}}),
            vec!["Change spec.a 1 3", "Remove spec.b 2", r#"Add spec.c {"d":4}"#],
        ),
        (json!({"a.b/c": "x"}), json!({"a.b/c": "y"}), vec![r#"Change spec["a.b/c"] "x" "y""#]),
        (
            json!([named("a", 1), named("b", 1)]),
            json!([named("b", 2)]),
            vec!["Change spec[name=b].value 1 2", r#"Remove spec[name=a] {"name":"a","value":1}"#],
        ),
        (
            json!([named("a", 1), named("b", 1)]),
            json!([named("b", 1), named("a", 1)]),
            vec![r#"Change spec[0].name "a" "b""#, r#"Change spec[1].name "b" "a""#],
        ),
        (
            json!([named("a", 1), named("a", 2)]),
            json!([named("a", 1), named("a", 3)]),
            vec!["Change spec[1].value 2 3"],
        ),
        (json!([1, 2, 3]), json!([1, 9, 2, 3]), vec!["Add spec[1] 9"]),
        (json!([1, 1]), json!([1]), vec!["Remove spec[1] 1"]),
        (json!("1\n2\n3\n4\n5\n"), json!("1\n2\n3\n4\n6\n"), vec!["Change spec@@ -3,3 +3,3 @@\n 3\n 4\n-5\n+6\n"]),
    ];
    for (before, after, expected) in cases {
        assert_eq!(summary("Widget.example.com", json!({"spec": before}), json!({"spec": after})), expected);
    }
}

#[test]
fn marks_and_what_a_server_changes_with_each_write_are_no_change() {
    let metadata = json!({
        "name": "a", "generation": 2, "resourceVersion": "7", "finalizers": ["fleetcast.io/record-run"],
        "annotations": {"fleetcast.io/hash": "x", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
    });
    let after = json!({"kind": "Job", "metadata": metadata, "status": {"active": 1}});
    assert_eq!(summary("Job.batch", Value::Null, after), [""; 0]);
}

#[test]
fn a_secret_shows_which_keys_change_and_no_value() {
    let secret = |data: Value, note: &str| json!({"metadata": {"annotations": {"note": note}}, "data": data});
    let before = secret(json!({"same": "1", "changed": "1\n1", "gone": "1"}), "1");
    let after = secret(json!({"same": "1", "changed": "2\n2", "new": "2"}), "2");
    assert_eq!(
        summary("Secret", before, after.clone()),
        ["Change data.changed", "Remove data.gone", "Add data.new", "Change metadata.annotations.note"]
    );
    assert_eq!(
        summary("Secret", Value::Null, after),
        ["Add data.changed", "Add data.new", "Add data.same", "Add metadata.annotations.note"]
    );
}

#[test]
fn a_long_path_is_not_repeated_for_each_field_below_it() {
    let key = "k".repeat(20_000);
    let with = |value: u8| json!({&key: Value::from_iter((0..5000).map(|field| (format!("f{field}"), value)))});
    for (kind, before) in [("Secret", Value::Null), ("Secret", with(0)), ("Widget", with(0))] {
        let changes = changed_fields(&Kind::of("v1", kind).0, before, with(1));
        assert_eq!(changes.len(), 1, "{kind}");
        assert_eq!((changes[0].path == key, changes[0].after.is_some()), (true, kind != "Secret"));
    }
}

#[test]
fn a_refusal_is_put_down_only_to_the_object_that_it_names() {
    let identity = |kind: &str, key: &str| Identity { kind: Kind::parse(kind), key: Key::parse(key) };
    let no_account =
        r#"pods "web" is forbidden: error looking up service account shop/app: serviceaccount "app" not found"#;
    let crd = "CustomResourceDefinition.apiextensions.k8s.io";
    let cases = [
        (no_account, "Pod", ("ServiceAccount", "shop/app"), true),
        (no_account, "Pod", ("ServiceAccount", "other/app"), false),
        (no_account, "Pod", ("ConfigMap", "shop/app"), false),
        ("no PriorityClass with name high was found", "Pod", ("PriorityClass.scheduling.k8s.io", "/high"), true),
        ("exceeded quota: pods, requested: pods=1", "Pod", ("ResourceQuota", "shop/pods"), true),
        ("exceeded quota: pods-too, requested: pods=1", "Pod", ("ResourceQuota", "shop/pods"), false),
        ("field not declared in schema", "Widget.example.com", (crd, "/widgets.example.com"), true),
        ("field not declared in schema", "Pod", (crd, "/widgets.example.com"), false),
        (r#"Deployment.apps "web" is invalid"#, "Deployment.apps", ("Service", "shop/web"), false),
    ];
    for (refusal, kind, (other_kind, other_key), expected) in cases {
        let (object, other) = (identity(kind, "shop/web"), identity(other_kind, other_key));
        assert_eq!(Refusal::read(refusal).may_be_mended_by(&object, &other), expected, "{refusal}, {other}");
    }
}

#[test]
fn a_patch_may_set_a_secrets_fields_but_may_not_move_them_or_change_its_kind() {
    let cases = [
        ("Secret", json!({"patch": [{"op": "add", "path": "/data/a", "value": "eA=="}]}), false),
        ("Secret", json!({"merge": {"metadata": {"labels": {"kind": "a"}}}}), false),
        ("Secret", json!({"patch": [{"op": "replace", "path": "/kind", "value": "ConfigMap"}]}), true),
        ("Secret", json!({"patch": [{"op": "copy", "from": "/data/a", "path": "/metadata/name"}]}), true),
        ("Secret", json!({"patch": [{"op": "test", "path": "/data/a", "value": "eA=="}]}), true),
        ("Secret", json!({"patch": [{"op": "test", "path": "/type", "value": "Opaque"}]}), false),
        ("Secret", json!({"patch": [{"op": "test", "path": "", "value": {}}]}), true),
        ("Secret", json!({"patch": [{"op": "test", "path": "/metadata/annotations", "value": {}}]}), true),
        ("Secret", json!({"patch": [{"op": "test", "path": "/metadata/annotations/team", "value": "a"}]}), false),
        ("Secret", json!({"merge": {"apiVersion": "example.com/v1"}}), true),
        ("ConfigMap", json!({"patch": [{"op": "copy", "from": "/data/a", "path": "/data/b"}]}), false),
    ];
    for (kind, mut patch, expected) in cases {
        patch["target"] = json!({"kind": kind});
        assert_eq!(may_expose_secret(&serde_json::from_value(patch.clone()).unwrap()), expected, "{patch}");
    }
}

/// A member with `objects` changes, each with a value of `bytes` bytes that ends in `variant`, and with one prune.
fn member(objects: usize, bytes: usize, variant: usize) -> MemberPreview {
    let mut preview = MemberPreview::default();
    for number in 0..objects {
        let after = Some(format!("{}{variant}", "x".repeat(bytes)).into());
        let fields = vec![FieldChange { op: FieldOp::Add, path: "data.a".into(), after, ..Default::default() }];
        let mut object = ObjectChange { name: number.to_string(), fields, ..Default::default() };
        preview.admit_fields(&mut object);
        preview.push(object);
    }
    preview.push(ObjectChange { action: ObjectAction::Prune, ..Default::default() });
    preview
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn results_fit_and_keep_their_groups_and_counts_however_they_are_trimmed(
        variants in prop::collection::vec(0..5_usize, 1..12),
        objects in 1..20_usize,
        bytes in prop::sample::select(vec![1, 500, 70_000]),
        room in 2_000..40_000_usize,
    ) {
        let mut results = Results::new(room);
        for (number, variant) in variants.iter().enumerate() {
            results.add(number.to_string(), member(objects, bytes, *variant));
        }
        let sorted = results.to_sorted();
        prop_assert!(size_of(&sorted) <= room + 1);
        prop_assert_eq!(sorted.len(), std::collections::BTreeSet::from_iter(&variants).len());
        for result in &sorted {
            let variant_of = |name: &String| variants[name.parse::<usize>().unwrap()];
            prop_assert!(result.clusters.iter().all(|name| variant_of(name) == variant_of(&result.clusters[0])));
            prop_assert_eq!((result.summary.changes as usize, result.summary.removals), (objects + 1, 1));
            prop_assert!(result.objects.iter().any(ObjectChange::is_removal));
            let values = result.objects.iter().flat_map(|object| &object.fields).filter(|field| field.after.is_some());
            prop_assert_eq!(values.count() < objects, results.is_trimmed);
        }
    }
}
