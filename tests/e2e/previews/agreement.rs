//! What a diff says is what the following `apply` does, as read from the members with no help from the manager.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{change_of, fields, items, result_for, text};
use crate::harness::*;

const KINDS: [&str; 4] = ["ConfigMap", "Secret", "Service", "PersistentVolumeClaim"];
const EDITS: usize = 10;

/// Each manifest is there or not, and has one of a few contents.
fn random_bundle(random: &mut fastrand::Rng) -> Vec<Value> {
    let mut data = || match random.u8(..3) {
        0 => json!({"one": "1"}),
        1 => json!({"one": "1", "two": "${{ cluster.name }}"}),
        _ => json!({"two": "2"}),
    };
    let hook = |name, events| annotated(config_map(name, json!({})), "helm.sh/hook", events);
    let frozen = merged(config_map("frozen", data()), json!({"immutable": true}));
    let mut all = vec![
        config_map("plain", data()),
        secret("login", data()),
        annotated(frozen, "fleetcast.io/on-immutable", "Recreate"),
        merged(service("web"), json!({"metadata": {"labels": data()}})),
        annotated(config_map("kept", data()), "helm.sh/resource-policy", "keep"),
        volume_claim("data"),
    ];
    all.retain(|_| random.u8(..4) > 0);
    all.extend([hook("install", "pre-install"), hook("upgrade", "pre-upgrade"), config_map("always", json!({}))]);
    all
}

async fn objects(site: &Site) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for kind in KINDS {
        for object in site.list("v1", kind).await {
            found.insert(format!("{kind}/{}", text(&object["metadata"]["name"])), object);
        }
    }
    found
}

/// What was done to each object, with the keys of its `data` and its labels that changed in place.
fn what_happened(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> BTreeSet<String> {
    let is_owned = |object: &Value| object["metadata"]["annotations"]["fleetcast.io/owner"].is_string();
    let changed_keys = |old: &Value, new: &Value| {
        let keys = [("/data", "one"), ("/data", "two"), ("/metadata/labels", "one"), ("/metadata/labels", "two")];
        let paths = keys.map(|(map, key)| format!("{map}/{key}")).into_iter();
        Vec::from_iter(
            paths.filter(|path| old.pointer(path) != new.pointer(path)).map(|path| path[1..].replace('/', ".")),
        )
    };
    let mut happened = BTreeSet::new();
    for name in before.keys().chain(after.keys()) {
        let is_hook = name.ends_with("/install") || name.ends_with("/upgrade");
        let (action, keys) = match (before.get(name), after.get(name)) {
            (old, Some(new)) if is_hook && old.is_none_or(|old| uid(old) != uid(new)) => ("RunHook", Vec::new()),
            (None, _) => ("Create", Vec::new()),
            (_, None) => ("Prune", Vec::new()),
            (Some(old), Some(new)) if uid(old) != uid(new) => ("Recreate", changed_keys(old, new)),
            (Some(old), Some(new)) if is_owned(old) && !is_owned(new) => ("Orphan", Vec::new()),
            (Some(old), Some(new)) if !is_owned(old) && is_owned(new) => ("Adopt", changed_keys(old, new)),
            (Some(old), Some(new)) if !changed_keys(old, new).is_empty() => ("Change", changed_keys(old, new)),
            _ => continue,
        };
        happened.insert(format!("{action} {name} {keys:?}"));
    }
    happened
}

fn what_was_foreseen(diff: &Value, member: &str) -> BTreeSet<String> {
    let line = |change: &Value| {
        let paths = items(&change["fields"]).filter(|_| change["action"] != "Create").map(|field| text(&field["path"]));
        let (action, kind, name) = (text(&change["action"]), text(&change["kind"]), text(&change["name"]));
        format!("{action} {kind}/{name} {:?}", Vec::from_iter(paths))
    };
    items(&result_for(diff, member)["objects"]).map(line).collect()
}

#[tokio::test]
async fn each_edit_does_what_its_diff_said_and_the_diff_itself_changes_nothing() {
    let t = Fixture::builder().two_members().start().await;
    let (mut random, mut seen) = (fastrand::Rng::with_seed(25), BTreeSet::new());
    let flags = "web --all --substitute";
    for edit in 0..EDITS {
        let bundle = random_bundle(&mut random);
        let bundle = Vec::from_iter(&bundle);
        let before = [objects(&t.a).await, objects(t.b()).await];
        let ran = t.cli_diff(&format!("{flags} -o json"), &bundle).await;
        let diff: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
        assert_eq!([objects(&t.a).await, objects(t.b()).await], before);

        t.cli_apply(flags, &bundle).await.succeeds();
        let is_applied = |set: &Value| {
            let applied = condition(set, "Applied");
            applied["status"] == "True" && applied["observedGeneration"] == set["metadata"]["generation"]
        };
        t.hub.wait(&work_set("web"), "to be applied", is_applied).await;
        let mut has_changed = false;
        for ((member, site), before) in t.members().zip(&before) {
            let happened = what_happened(before, &objects(site).await);
            assert_eq!(what_was_foreseen(&diff, member), happened, "edit {edit} on {member}: {diff:#}");
            has_changed |= !happened.is_empty();
            seen.extend(happened.iter().filter_map(|line| line.split(' ').next().map(str::to_owned)));
        }
        assert_eq!(ran.code, Some(has_changed.into()));
        t.diff(flags, &bundle, 0).await;
    }
    assert_eq!(Vec::from_iter(seen), ["Adopt", "Change", "Create", "Orphan", "Prune", "Recreate", "RunHook"]);
}

#[tokio::test]
async fn defaults_are_no_change_and_what_a_rewrite_removes_and_an_adoption_keeps_is_shown_as_it_happens() {
    let t = Fixture::new().await;
    let web = deployment("web", 1);
    t.deliver("web", &[&web]).await;
    let with_default = merged(web.clone(), json!({"spec": {"revisionHistoryLimit": 10}}));
    t.diff("web --cluster a", &[&with_default], 0).await;

    // Server-side apply alone would keep the default `rollingUpdate`, and be refused for it.
    let recreating = merged(running_image(web.clone(), "app:2"), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let legacy = config_map("legacy", json!({"declared": "1", "undeclared": "1"}));
    t.a.apply("kubectl", &legacy).await;
    let adopted = config_map("legacy", json!({"declared": "2"}));
    let diff = t.diff("web --cluster a --on-conflict Adopt", &[&recreating, &adopted], 1).await;
    let image = "Change spec.template.spec.containers[name=app].image";
    assert_eq!(
        fields(change_of(&diff, &web)),
        ["Remove spec.strategy.rollingUpdate", "Change spec.strategy.type", image]
    );
    let change = change_of(&diff, &adopted);
    assert_eq!((&change["action"], fields(change)), (&json!("Adopt"), vec!["Change data.declared".to_owned()]));

    t.edit_work("web", json!({"manifests": [recreating, adopted], "onConflict": "Adopt"})).await;
    t.wait_condition("web", "Applied", "True").await;
    assert_eq!(t.a.read(&web).await["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(t.a.read(&legacy).await["data"], json!({"declared": "2", "undeclared": "1"}));
}

#[tokio::test]
async fn a_preview_of_a_suspended_or_paused_work_shows_the_edit_and_leaves_the_work_at_rest() {
    let t = Fixture::new().await;
    let (web, old) = (deployment("web", 3), config_map("old", json!({})));
    t.deliver("web", &[&web, &old]).await;
    t.set_suspended("web", Some("true")).await;
    t.a.wait(&web, "to be stopped", |live| live["spec"]["replicas"] == 0).await;
    t.cli("pause web").await.succeeds();
    t.settle().await;

    let before = [t.a.read(&web).await, t.hub.read(&work("web")).await];
    let diff = t.diff("web --cluster a", &[&running_image(web.clone(), "app:2"), &service("web")], 1).await;
    assert_eq!(super::actions(&diff, "a"), ["Create Service/web", "Change Deployment/web", "Prune ConfigMap/old"]);
    let changed = fields(change_of(&diff, &web));
    assert!(
        changed.iter().any(|field| field.ends_with(".image")) && !changed.concat().contains("replicas"),
        "{diff:#}"
    );
    let notes = result_for(&diff, "a")["notes"].to_string();
    assert!(notes.contains("suspended") && notes.contains("paused"), "{notes}");

    t.settle().await;
    assert_eq!([t.a.read(&web).await, t.hub.read(&work("web")).await], before);
    assert!(t.a.open_watches().iter().all(|watch| watch.resource != "services"));
}
