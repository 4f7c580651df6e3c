//! Several managers on one hub.

use fleetcast_actors::sandbox::{AuditEvent, AuditLog};
use serde_json::{Value, json};

use crate::harness::*;

pub const ELECT: [&str; 2] = ["--leader-elect=true", "--leader-elect-retry-period=300ms"];
/// No test lasts this long. So if another manager gets such a Lease, the holder has released it.
pub const LONG_TERM: [&str; 2] = ["--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=50m"];
const SHORT_TERM: [&str; 2] = ["--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s"];

pub fn lease() -> Value {
    reference("coordination.k8s.io/v1", "Lease", "fleetcast")
}

pub fn settings(mode: &str) -> Value {
    config_map("settings", json!({"mode": mode}))
}

/// A fixture whose manager has been elected and has delivered the Work `web`.
pub async fn led(term: [&str; 2]) -> Fixture {
    let t = Fixture::builder().flags(&[ELECT, term].concat()).start().await;
    t.deliver("web", &[&settings("first")]).await;
    t
}

/// A second manager of the namespace, and all its requests to the hub. It reaches the hub as another user, and not
/// through a relay. On the members it uses the first manager's user and relay.
async fn rival(t: &Fixture, flags: &[&str]) -> (Manager, AuditLog, chart::RightsCheck) {
    rival_with(t, flags, |_| {}).await
}

async fn rival_with(t: &Fixture, flags: &[&str], prepare: fn(&Manager)) -> (Manager, AuditLog, chart::RightsCheck) {
    let name = format!("{}-rival", t.namespace);
    let site = Site::open(t.hub.cluster.clone(), &name).await;
    let rights = grant_manager_rights(&site).await;
    let access = site.cluster.user(&site.user, &[]).expect("issue a certificate");
    let manager = Manager::new(t.sandbox(), &name, &access, &t.namespace);
    manager.set_flags(&[&ELECT, &LONG_TERM, flags].concat());
    prepare(&manager);
    let requests = site.audit();
    manager.spawn(t.sandbox()).await;
    manager.wait_ready().await;
    (manager, requests, rights)
}

fn search_flags(t: &Fixture) -> [String; 3] {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("make a certificate");
    let file = t.file("search.pem");
    std::fs::write(&file, identity.cert.pem() + &identity.signing_key.serialize_pem()).expect("write the file");
    let [certificate, key] = ["cert", "key"].map(|part| format!("--search-tls-{part}={}", file.display()));
    ["--search-addr=127.0.0.1:0".to_owned(), certificate, key]
}

fn registry() -> Value {
    let spec = json!({"clusterSelector": {}, "resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}]});
    merged(reference("fleetcast.io/v1alpha1", "ResourceRegistry", "maps"), json!({"spec": spec}))
}

async fn leads(manager: &Manager, namespace: &str) -> bool {
    manager.get("/metrics").await.1.contains(&format!("fleetcast_leader{{hub_namespace=\"{namespace}\"}} 1"))
}

pub async fn wait_leads(manager: &Manager, namespace: &str) {
    eventually("the manager to lead", async || leads(manager, namespace).await, |leads| *leads).await;
}

async fn edit(t: &Fixture, mode: &str) {
    t.edit_work("web", json!({"manifests": [settings(mode)]})).await;
    t.wait_condition("web", "Applied", "True").await;
    assert_eq!(t.a.read(&settings(mode)).await["data"]["mode"], mode);
}

#[tokio::test]
async fn a_standby_with_overlapping_flags_writes_nothing_until_sigterm_hands_it_the_lease() {
    let t = led(LONG_TERM).await;
    let other = format!("{}-rival", t.namespace);
    let (standby, mut requests, _rights) = rival(&t, &[&format!("--namespace={},{other}", t.namespace)]).await;
    standby.wait_logged("standing by").await;
    wait_leads(&standby, &other).await;
    edit(&t, "second").await;
    t.settle().await;
    let mut writes = requests.read().unwrap();
    writes.retain(|request| request.is_write() && request.namespace == t.namespace);
    assert_eq!(writes, []);

    let mark = t.mark();
    assert!(t.manager.terminate().await.success());
    wait_leads(&standby, &t.namespace).await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), [], "taking over applies nothing again");
    edit(&t, "third").await;
    assert_eq!(t.hub.read(&lease()).await["spec"]["leaseTransitions"], 1);
}

#[tokio::test]
async fn a_standby_that_has_missed_an_edit_does_not_undo_it_when_it_takes_over() {
    let t = led(LONG_TERM).await;
    let name = format!("{}-rival", t.namespace);
    let site = Site::open(t.hub.cluster.clone(), &name).await;
    let _rights = grant_manager_rights(&site).await;
    let standby = Manager::new(t.sandbox(), &name, &site.manager_access(), &t.namespace);
    standby.set_flags(&[ELECT, SHORT_TERM].concat());
    standby.spawn(t.sandbox()).await;
    standby.wait_ready().await;

    // The manager's Lease requests give up on a dead connection sooner than its watches do.
    site.relay.swallow();
    edit(&t, "second").await;
    let mark = t.mark();
    assert!(t.manager.terminate().await.success());
    wait_leads(&standby, &t.namespace).await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
}

#[tokio::test]
async fn a_standby_that_serves_search_leads_on_the_watches_that_it_has() {
    let t = led(LONG_TERM).await;
    t.hub.create(&registry()).await;
    let flags = search_flags(&t);
    let flags = Vec::from_iter(flags.iter().map(String::as_str).chain(["--actors-endpoint"]));
    let (standby, _, _rights) = rival(&t, &flags).await;
    // An open watch does not show this. If a busy server gives up on a streaming list, a plain list follows.
    let informer = async || standby.actors().await["members"][0]["informers"][0].clone();
    eventually("the standby to have listed", informer, |informer| informer["synced"] == true).await;
    t.a.wait_watches("configmaps", 2).await;
    assert_eq!(t.hub.read(&registry()).await["status"], Value::Null);

    let mark = t.mark();
    assert!(t.manager.terminate().await.success());
    t.hub.wait(&registry(), "to be ready", |registry| condition(registry, "Ready")["status"] == "True").await;
    edit(&t, "second").await;
    assert!(leads(&standby, &t.namespace).await);
    let lists = mark.lists();
    assert!(lists.iter().all(|list| list.resource != "configmaps"), "{lists:#?}");
}

#[tokio::test]
async fn a_killed_leaders_lease_is_taken_over_whatever_its_timestamps_say() {
    let t = led(SHORT_TERM).await;
    t.manager.kill();
    t.hub.patch(&lease(), json!({"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}})).await;
    let (successor, _, _rights) = rival(&t, &[]).await;
    edit(&t, "second").await;
    assert!(successor.log().contains("standing by"));
}

/// The old leader never sees the edit. So if it still wrote, it would restore the first value.
async fn assert_only_the_successor_writes(t: &Fixture, wake_old_leader: impl FnOnce()) {
    let (successor, _, _rights) = rival(t, &[]).await;
    wait_leads(&successor, &t.namespace).await;
    let mark = t.mark();
    edit(t, "second").await;
    wake_old_leader();
    assert!(!leads(&t.manager, &t.namespace).await);
    t.settle().await;
    assert_eq!(mark.writes_to("a").len(), 1, "{:#?}", mark.writes());

    t.hub.relay.restore();
    t.manager.wait_logged("standing by").await;
    assert!(successor.terminate().await.success());
    edit(t, "third").await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_from_the_hub_stops_writing_to_members_before_another_starts() {
    let t = led(SHORT_TERM).await;
    t.hub.relay.cut();
    assert_only_the_successor_writes(&t, || ()).await;
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_term_wakes_up_and_writes_nothing() {
    let t = led(SHORT_TERM).await;
    t.manager.signal("STOP");
    t.hub.relay.cut();
    assert_only_the_successor_writes(&t, || t.manager.signal("CONT")).await;
}

#[tokio::test]
async fn a_leader_outlives_the_editing_and_the_deletion_of_its_lease() {
    let t = led(LONG_TERM).await;
    let edited = t.hub.patch(&lease(), json!({"metadata": {"labels": {"backed-up": "true"}}})).await;
    let renewed = t.hub.wait(&lease(), "to be renewed", |lease| lease["spec"] != edited["spec"]).await;
    assert_eq!(renewed["metadata"]["labels"], edited["metadata"]["labels"]);
    t.hub.delete(&lease()).await;
    assert_eq!(t.hub.wait_exists(&lease()).await["spec"]["holderIdentity"], edited["spec"]["holderIdentity"]);
    assert!(!t.manager.log().contains("no longer leading"));
}

#[tokio::test]
async fn a_manager_with_another_hub_id_takes_nothing_over_until_the_lease_is_deleted() {
    let t = led(LONG_TERM).await;
    assert!(t.manager.terminate().await.success());
    let (stranger, mut requests, _rights) = rival(&t, &["--hub-id=west"]).await;
    stranger.wait_logged("--hub-id=fleetcast").await;
    let mut writes = requests.read().unwrap();
    writes.retain(AuditEvent::is_write);
    assert_eq!(writes, []);

    t.hub.delete(&lease()).await;
    wait_leads(&stranger, &t.namespace).await;
}

#[tokio::test]
async fn a_second_signal_ends_the_manager_without_waiting_for_the_hub() {
    let t = led(LONG_TERM).await;
    t.hub.relay.hold();
    for signal in ["STOP", "TERM", "INT", "CONT"] {
        t.manager.signal(signal);
    }
    assert_eq!(t.manager.wait_exit().await.code(), Some(1));
    assert!(t.manager.log().contains("second signal"));
}

#[tokio::test]
async fn a_flood_of_member_events_neither_costs_the_lease_nor_holds_up_sigterm() {
    let t = led(LONG_TERM).await;
    let flood = async |writer: usize| {
        for round in 0.. {
            t.a.patch(&settings(""), json!({"data": {format!("noise-{writer}"): round.to_string()}})).await;
        }
    };
    let operate = async {
        for _ in 0..5 {
            let before = t.hub.read(&lease()).await;
            t.hub.wait(&lease(), "to be renewed", |lease| lease["spec"] != before["spec"]).await;
        }
        assert!(t.manager.terminate().await.success());
    };
    tokio::select! {
        _ = futures::future::join_all((0..3).map(flood)) => {}
        () = operate => {}
    }
    assert!(!t.manager.log().contains("no longer leading"));
    assert_eq!(t.hub.read(&lease()).await["spec"]["holderIdentity"], Value::Null);
}

#[tokio::test]
async fn a_manager_of_all_namespaces_leads_those_in_use_and_lets_a_deleted_one_go() {
    let t = Fixture::builder().hub_controllers().manager_stopped().start().await;
    t.manager.serve_all_namespaces();
    t.manager.set_flags(&[&ELECT[..], &SHORT_TERM, &search_flags(&t).each_ref().map(String::as_str)].concat());
    t.start_manager().await;
    t.deliver("web", &[&settings("first")]).await;

    let set = merged(work_set("early"), json!({"spec": {"clusterSelector": {}, "template": {}}}));
    let alone_in_a_namespace = async |namespace, resource| {
        let tenant = Site::open(t.hub.cluster.clone(), namespace).await;
        tenant.create(&resource).await;
        tenant.wait(&resource, "to be reported on", |resource| resource["status"]["conditions"].is_array()).await;
        tenant.delete(&resource).await;
        tenant.wait(&lease(), "to be released", |lease| lease["spec"]["holderIdentity"].is_null()).await;
    };
    tokio::join!(alone_in_a_namespace("sets", set), alone_in_a_namespace("registries", registry()));
    assert_eq!(t.hub.get(&merged(lease(), json!({"metadata": {"namespace": "default"}}))).await, None);

    // The Lease is deleted first, so a manager that does not lead has to remove the finalizers.
    t.manager.signal("STOP");
    let namespace = reference("v1", "Namespace", &t.namespace);
    t.hub.delete(&namespace).await;
    t.hub.wait_gone(&lease()).await;
    t.manager.signal("CONT");
    t.hub.wait_gone(&namespace).await;
    assert_eq!(t.a.read(&settings("")).await["data"]["mode"], "first");
}

#[tokio::test]
async fn a_standby_for_many_namespaces_watches_the_leases_and_still_takes_each_over() {
    let t = Fixture::builder().private().manager_stopped().flags(&[ELECT, LONG_TERM].concat()).start().await;
    let names = Vec::from_iter((0..20).map(|number| format!("tenant-{number}")));
    let set = merged(work_set("empty"), json!({"spec": {"clusterSelector": {}, "template": {}}}));
    for name in &names {
        Site::open(t.hub.cluster.clone(), name).await.create(&set).await;
    }
    t.manager.serve_all_namespaces();
    t.start_manager().await;
    for name in &names {
        wait_leads(&t.manager, name).await;
    }

    let (standby, requests, _rights) = rival_with(&t, &[], Manager::serve_all_namespaces).await;
    let polls = || {
        requests
            .clone()
            .read()
            .unwrap()
            .iter()
            .filter(|event| event.resource == "leases" && event.verb == "get")
            .count()
    };
    eventually("the standby to read each Lease", async || polls(), |polls| *polls >= names.len()).await;
    let polls_in_three_renewals = async || {
        let before = polls();
        for _ in 0..3 {
            let last = t.hub.read(&lease()).await;
            t.hub
                .wait(&lease(), "to be renewed", |lease| lease["spec"]["renewTime"] != last["spec"]["renewTime"])
                .await;
        }
        polls() - before
    };
    eventually("the standby to stop polling", polls_in_three_renewals, |polls| *polls == 0).await;

    assert!(t.manager.terminate().await.success());
    for name in &names {
        wait_leads(&standby, name).await;
    }
}
