//! A backup that is older than the members' state is restored on a new hub, and no member is rolled back to the backup.

use std::os::unix::fs::symlink;

use fleetcast_actors::sandbox::{AuditLog, ClusterOptions, Sandbox};
use serde_json::{Value, json};

use super::{label_as_prod, owner, steps, terminal, uids};
use crate::harness::chart::DEPLOY;
use crate::harness::{
    Fixture, Manager, Site, condition, config_map, deployment, eventually, merged, reference, says, secret, service,
    work, work_set,
};

const KINDS: [(&str, &str); 5] =
    [("v1", "ConfigMap"), ("v1", "Secret"), ("v1", "Service"), ("v1", "Pod"), ("apps/v1", "Deployment")];

/// The `UnrecordedObjects` conditions of the hub's Works, for those that have one.
async fn unrecorded(hub: &Site) -> Vec<Value> {
    let works = hub.list("fleetcast.io/v1alpha1", "Work").await;
    works.iter().map(|work| condition(work, "UnrecordedObjects").clone()).filter(Value::is_object).collect()
}

fn list_in(namespace: &str, manifests: &[&Value]) -> Value {
    let placed = |manifest: &&Value| merged((*manifest).clone(), json!({"metadata": {"namespace": namespace}}));
    json!({"apiVersion": "v1", "kind": "List", "items": manifests.iter().map(placed).collect::<Vec<_>>()})
}

async fn manager_replicas(hub: &Site) -> Value {
    let mut manager = reference("apps/v1", "Deployment", "fleetcast");
    manager["metadata"]["namespace"] = json!("fleetcast-system");
    hub.read(&manager).await["spec"]["replicas"].take()
}

/// No container runs in the sandbox, so the test starts the manager, as the chart's ServiceAccount.
async fn run_manager(sandbox: &Sandbox, hub: &Site) -> Manager {
    let account = hub.cluster.service_account("fleetcast-system", "fleetcast").await.expect("get a token");
    let manager = Manager::new(sandbox, "new-hub", &account, &hub.namespace);
    manager.spawn(sandbox).await;
    manager.wait_ready().await;
    manager
}

fn assert_no_writes(mut log: AuditLog) {
    let mut writes = log.read().expect("read the audit log");
    writes.retain(|request| request.is_write() && !request.uri.contains("dryRun=All"));
    assert!(writes.is_empty(), "a paused hub wrote to a member: {writes:#?}");
}

#[tokio::test]
async fn an_old_backup_is_restored_and_no_member_goes_back_to_it() {
    let [
        back_up,
        restore,
        pause,
        start_manager,
        look,
        find_lost_works,
        apply_current,
        decide,
        delete_again,
        lift_pause,
    ] = &steps("recover-from-a-lost-hub.md");
    // The test has private servers. The new hub must be empty, and the guide lists every kind on `east`, where other
    // tests would add and remove CRDs.
    let private = Sandbox::builder().cluster("new-hub").cluster(ClusterOptions::new("east").controllers());
    let private = private.start().await.unwrap();
    let t = Fixture::new().await;
    let east = t.add_member("east", private.cluster("east").unwrap()).await;
    label_as_prod(&t, &["a", "east"]).await;
    let mut new_hub = Site::open(private.cluster("new-hub").unwrap(), "default").await;
    new_hub.namespace.clone_from(&t.namespace);

    let mut terminal = terminal(&[("hub", &t.hub), ("new-hub", &new_hub), ("east", &east), ("a", &t.a)]).await;
    terminal.export("HUB_NAMESPACE", &t.namespace);
    terminal.export("NAMESPACE", &t.namespace);
    terminal.write("values.yaml", "hubId: fleetcast");
    symlink(DEPLOY, terminal.path("deploy")).unwrap();
    let list = |manifests: &[&Value]| list_in(&t.namespace, manifests);
    let settings = |mode| config_map("settings", json!({"mode": mode}));
    let [trial, notes, frozen] = ["trial", "notes", "frozen"].map(|name| config_map(name, json!({})));
    // The backup of `web` has no object of this kind.
    let added = service("added");
    let password = secret("password", json!({"password": "1"}));
    let apply_web = "fleetcast apply web -f web/ --selector env=prod --max-concurrent 1 --wait";

    terminal.write("web/all.yaml", list(&[&settings("old"), &password]));
    terminal.enter(apply_web).await;
    t.create_work("frozen", json!({"cluster": "east", "deliveryPaused": true, "manifests": [frozen]})).await;
    t.create_work("batch", json!({"cluster": "east", "manifests": [deployment("batch", 1)]})).await;
    t.wait_condition("batch", "Ready", "True").await;
    let legacy = config_map("legacy", json!({}));
    t.deliver("legacy", &[&legacy]).await;
    terminal.enter(back_up).await;

    terminal.write("web/all.yaml", list(&[&settings("new"), &password, &added, &trial, &notes]));
    terminal.enter(apply_web).await;
    terminal.write("reports/all.yaml", list(&[&deployment("reports", 1), &service("reports")]));
    terminal.enter("fleetcast apply reports -f reports/ --cluster east --wait").await;
    terminal.enter("fleetcast suspend batch --wait").await;
    t.remove_work("legacy").await;
    t.manager.kill();
    let everything = async || [uids(&east, &KINDS).await, uids(&t.a, &KINDS).await];
    let mut expected = everything().await;
    let requests = [east.audit(), t.a.audit()];

    terminal.enter(restore).await;
    terminal.enter(pause).await;
    terminal.enter("fleetcast suspend batch").await;
    assert_eq!(manager_replicas(&new_hub).await, 0);
    terminal.enter(start_manager).await;
    assert_eq!(manager_replicas(&new_hub).await, 2);
    let _manager = run_manager(&private, &new_hub).await;

    terminal.enter(look).await;
    let names_all = |found: &Value| ["added", "trial", "notes"].iter().all(|name| says(found, name));
    let on_both_members = |found: &Vec<Value>| found.len() == 2 && found.iter().all(names_all);
    eventually("the unrecorded objects to be named", async || unrecorded(&new_hub).await, on_both_members).await;
    let status = terminal.enter(look).await;
    assert_eq!(status.row("ConfigMap/settings"), format!("ConfigMap/settings {} Progressing", t.namespace));
    for words in ["not applied yet", "but the Work has no record of it"] {
        assert!(status.stdout.contains(words), "{status:#?}");
    }
    assert!(terminal.enter("fleetcast status legacy").await.row("ConfigMap/legacy").contains("Missing"));
    let lost = terminal.enter(find_lost_works).await;
    let mut lost: Vec<_> = lost.stdout.lines().collect();
    lost.sort_unstable();
    let line = |kind| format!("fleetcast/{0}/reports {kind} {0} reports", t.namespace);
    assert_eq!(lost, [line("Deployment"), line("Service")]);
    for log in requests {
        assert_no_writes(log);
    }

    let settings_before = [east.read(&settings("new")).await, t.a.read(&settings("new")).await];
    terminal.write("web/all.yaml", list(&[&settings("new"), &password, &added]));
    terminal.enter(apply_current).await;
    assert_eq!(terminal.enter(find_lost_works).await.stdout, "");
    terminal.enter(decide).await;
    terminal.enter(&decide.replace("--context east", "--context a")).await;
    terminal.enter(delete_again).await;
    terminal.enter(lift_pause).await;
    eventually("no object to be unrecorded", async || unrecorded(&new_hub).await, Vec::is_empty).await;
    for member in &mut expected {
        member.remove("ConfigMap/trial").unwrap();
    }
    assert_eq!(everything().await, expected);
    for (member, before) in [&east, &t.a].into_iter().zip(settings_before) {
        assert_eq!(member.read(&before).await, before, "the settings were written, if only for a moment");
        assert_eq!(owner(&member.read(&notes).await), "");
    }
    assert_eq!(new_hub.read(&work("frozen")).await["spec"]["deliveryPaused"], true);
    assert_eq!(new_hub.read(&work_set("web")).await["spec"]["rollout"]["maxConcurrent"], 1);

    // The new hub has recorded the objects that it took back, so it can prune them.
    terminal.write("web/all.yaml", list(&[&settings("new"), &password]));
    terminal.enter(apply_web).await;
    terminal.enter("fleetcast delete reports --wait").await;
    assert_eq!((east.get(&added).await, t.a.get(&added).await), (None, None));
    assert_eq!(east.get(&service("reports")).await, None);
}
