//! Deleting a Work or a WorkSet, and keeping its objects.

use fleetcast_actors::api::annotations::ON_DELETE;
use fleetcast_actors::sandbox::Tool;
use serde_json::{Value, json};

use crate::harness::chart::try_tool;
use crate::harness::progress::our_annotations;
use crate::harness::*;

/// A Work and a WorkSet, each with one object whose manifest asks to be deleted.
struct Bundles {
    resources: [Value; 2],
    objects: [Value; 2],
}

impl Bundles {
    async fn deliver(t: &Fixture, name: &str) -> Self {
        let names = [format!("{name}-work"), format!("{name}-set")];
        let [of_work, of_set] =
            names.each_ref().map(|name| annotated(config_map(name, json!({})), ON_DELETE, "Delete"));
        t.deliver(&names[0], &[&of_work]).await;
        let template = json!({"defaultNamespace": t.namespace, "manifests": [of_set]});
        let set = merged(work_set(&names[1]), json!({"spec": {"clusterSelector": {}, "template": template}}));
        t.hub.create(&set).await;
        t.hub.wait(&set, "to be ready", |set| condition(set, "Ready")["status"] == "True").await;
        Self { resources: [work(&names[0]), set], objects: [t.a.read(&of_work).await, t.a.read(&of_set).await] }
    }

    /// Such as `work/web`.
    fn titles(&self) -> [String; 2] {
        self.resources.each_ref().map(title)
    }

    async fn assert_orphaned(&self, t: &Fixture) {
        for (resource, object) in self.resources.iter().zip(&self.objects) {
            t.hub.wait_gone(resource).await;
            let live = t.a.read(object).await;
            assert_eq!((uid(&live), &live["metadata"]["deletionTimestamp"]), (uid(object), &Value::Null));
            assert!(!our_annotations(&live).contains(&"owner"), "{live}");
        }
        assert_eq!(t.hub.list("fleetcast.io/v1alpha1", "Work").await, Vec::<Value>::new());
    }
}

fn title(resource: &Value) -> String {
    let [kind, name] = [&resource["kind"], &resource["metadata"]["name"]].map(|text| text.as_str().expect("text"));
    format!("{}/{name}", kind.to_lowercase())
}

/// Fails with what kubectl printed.
async fn kubectl_delete(t: &Fixture, title: &str, cascade: &str) -> Result<(), String> {
    let kubeconfig = format!("--kubeconfig={}", t.hub.cluster.kubeconfig_path().display());
    let cascade = format!("--cascade={cascade}");
    let output =
        try_tool(Tool::Kubectl, &["delete", title, &cascade, "--wait=false", "-n", &t.namespace, &kubeconfig]).await;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

/// These cases share one test, because they need a hub with a garbage collector.
#[tokio::test]
async fn cascade_orphan_keeps_the_objects_whether_or_not_a_manager_runs() {
    let t = Fixture::builder().hub_controllers().start().await;
    let watched = Bundles::deliver(&t, "watched").await;
    for title in watched.titles() {
        kubectl_delete(&t, &title, "orphan").await.unwrap();
    }
    watched.assert_orphaned(&t).await;

    let unwatched = Bundles::deliver(&t, "unwatched").await;
    t.manager.kill();
    for title in unwatched.titles() {
        kubectl_delete(&t, &title, "orphan").await.unwrap();
    }
    // These have no cleanup finalizer, so they are deleted. By then the garbage collector has also handled the earlier
    // objects.
    let empty_set = merged(work_set("new"), json!({"spec": {"clusterSelector": {}, "template": {}}}));
    for unheld in [t.new_work("new", json!({})), empty_set] {
        t.hub.create(&unheld).await;
        kubectl_delete(&t, &title(&unheld), "orphan").await.unwrap();
        t.hub.wait_gone(&unheld).await;
    }
    for resource in &unwatched.resources {
        assert_eq!(t.hub.read(resource).await["metadata"]["finalizers"], json!(["fleetcast.io/cleanup", "orphan"]));
        // The API server would remove the finalizer for a later request with another policy.
        let refusal = kubectl_delete(&t, &title(resource), "background").await.unwrap_err();
        assert!(refusal.contains("fleetcast.io/on-delete=Orphan"), "{refusal}");
        kubectl_delete(&t, &title(resource), "orphan").await.unwrap();
        assert!(t.cli(&format!("delete {}", title(resource))).await.succeeds().stdout.contains("its objects stay"));
    }
    t.start_manager().await;
    unwatched.assert_orphaned(&t).await;
}

#[tokio::test]
async fn delete_with_orphan_keeps_the_objects() {
    let t = Fixture::new().await;
    let bundles = Bundles::deliver(&t, "web").await;
    for title in bundles.titles() {
        let ran = t.cli(&format!("delete --orphan {title} --wait")).await.succeeds();
        assert_eq!(ran.stdout, format!("{title} deleting; its objects stay\n"));
    }
    bundles.assert_orphaned(&t).await;
}

#[tokio::test]
async fn a_plain_delete_says_that_the_annotation_keeps_the_objects() {
    let t = Fixture::new().await;
    let bundles = Bundles::deliver(&t, "web").await;
    for resource in &bundles.resources {
        t.hub.patch(resource, json!({"metadata": {"annotations": {ON_DELETE: "Orphan"}}})).await;
        let ran = t.cli(&format!("delete {}", title(resource))).await.succeeds();
        assert!(ran.stdout.contains("its objects stay"), "{ran:#?}");
    }
    bundles.assert_orphaned(&t).await;
}

#[tokio::test]
async fn delete_with_orphan_changes_a_deletion_that_is_waiting() {
    let t = Fixture::builder().flags(&["--unreachable-after=5s"]).start().await;
    let bundles = Bundles::deliver(&t, "web").await;
    t.a.relay.cut();
    t.wait_member_ready("a", "False").await;
    for title in bundles.titles() {
        assert_eq!(t.cli(&format!("delete {title}")).await.succeeds().stdout, format!("{title} deleting\n"));
    }
    let all_works = async |what: &str, accept: fn(&Value) -> bool| {
        let list = async || t.hub.list("fleetcast.io/v1alpha1", "Work").await;
        eventually(what, list, |works| works.len() == 2 && works.iter().all(accept)).await;
    };
    all_works("the deletions", |work| work["metadata"]["deletionTimestamp"].is_string()).await;
    for title in bundles.titles() {
        t.cli(&format!("delete --orphan {title}")).await.succeeds();
    }
    all_works("the request", |work| {
        work["metadata"]["annotations"][ON_DELETE] == "Orphan" && work["spec"]["onDelete"] == "Orphan"
    })
    .await;
    t.a.relay.restore();
    bundles.assert_orphaned(&t).await;
}
