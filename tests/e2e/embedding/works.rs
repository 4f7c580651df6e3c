//! Members and Works as values.

use std::time::Duration;

use fleetcast_actors::api::conditions::{APPLIED, READY, SUSPENDED};
use fleetcast_actors::api::{ManifestsSource, WorkSpec, WorkTemplate};
use fleetcast_actors::{Fleet, InProcessError, InProcessHub, MemberConfig, MemoryStore};
use futures::StreamExt;
use serde_json::json;

use super::{Host, in_time, one_member};
use crate::harness::{config_map, deployment, eventually};
use crate::suspend_environments::asleep_now;

#[tokio::test]
async fn a_work_is_delivered_edited_and_deleted_and_its_status_is_never_out_of_date() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let mut changes = host.hub.status_changes();
    let (first, second) = (config_map("first", json!({"n": "1"})), config_map("second", json!({"n": "2"})));
    host.submit("web", &[&first]).await;
    assert_eq!(in_time("Ready", host.hub.wait_for("web", READY)).await.unwrap().observed_generation, 1);
    assert!(changes.next().await.unwrap().status.unwrap().is_true(READY));

    host.submit("web", &[&first]).await;
    assert_eq!(host.hub.status("web").unwrap().observed_generation, 1);

    t.a.relay.hold();
    host.submit("web", &[&second]).await;
    assert_eq!(host.hub.status("web"), None);
    t.a.relay.restore();
    assert_eq!(host.wait_for("web", APPLIED).await.observed_generation, 2);
    assert_eq!((t.a.get(&first).await, &t.a.read(&second).await["data"]), (None, &second["data"]));

    t.a.relay.hold();
    host.hub.delete("web");
    assert!(matches!(host.hub.submit("web", host.spec(&[])).await, Err(InProcessError::Deleting(_))));
    t.a.relay.restore();
    in_time("the Work's end", async { while changes.next().await.unwrap().status.is_some() {} }).await;
    assert_eq!((t.a.get(&second).await, host.hub.works()), (None, vec![]));
    assert!(matches!(host.hub.wait_for("web", READY).await, Err(InProcessError::NotFound(_))));
}

#[tokio::test]
async fn a_work_is_suspended_from_birth_and_resumed_under_the_hosts_own_names() {
    let t = one_member().await;
    let host = Host::with(&t, Fleet::builder().field_manager("shop").suspend_annotation("example.com/asleep")).await;
    let web = deployment("web", 3);
    host.hub.submit_suspended("web", host.spec(&[&web])).await.unwrap();
    let born = t.a.wait_exists(&web).await;
    let annotations = &born["metadata"]["annotations"];
    assert_eq!((&born["spec"]["replicas"], &annotations["example.com/asleep"]), (&json!(0), &json!("true")));
    assert_eq!(annotations["fleetcast.io/owner"], format!("{}/default/web", t.namespace));
    assert_eq!(born["metadata"]["managedFields"][0]["manager"], "shop");
    t.a.mark_ready(&web).await;
    host.wait_for("web", SUSPENDED).await;

    host.hub.resume("web").await.unwrap();
    t.a.wait(&web, "to be scaled up", |web| web["spec"]["replicas"] == 3).await;
    t.a.mark_ready(&web).await;
    host.wait_for("web", READY).await;
    host.hub.suspend("web").await.unwrap();
    t.a.wait(&web, "to be scaled down", |web| web["spec"]["replicas"] == 0).await;
}

#[tokio::test]
async fn a_removed_member_keeps_its_objects_and_a_deletion_waits_for_it_unless_abandoned() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let (waits, left) = (config_map("waits", json!({})), config_map("left", json!({})));
    host.deliver("waits", &[&waits]).await;
    host.deliver("left", &[&left]).await;
    host.hub.remove_member("a");
    eventually("its connections to close", async || t.a.relay.connections(), |open| *open == 0).await;

    host.submit("never-ran", &[&config_map("never-ran", json!({}))]).await;
    host.hub.delete("never-ran");
    host.hub.delete("waits");
    host.hub.abandon("left").await.unwrap();
    host.wait_until("waits", |status| status.condition(APPLIED).unwrap().reason == "Deleting").await;
    eventually("two Works to go", async || host.hub.works(), |works| *works == ["waits"]).await;
    t.a.read(&waits).await;

    let config = MemberConfig::from_kubeconfig(t.a.manager_access().yaml().unwrap()).unwrap();
    host.hub.add_member("a", config.label("env", "prod")).unwrap();
    in_time("the deletion", host.hub.wait_deleted("waits")).await;
    assert_eq!((t.a.get(&waits).await.is_some(), t.a.get(&left).await.is_some()), (false, true));
    assert_eq!(host.fleet.members()[0].labels()["env"], "prod");
}

#[tokio::test]
async fn a_member_reconnects_only_when_its_credentials_change_and_says_why_it_cannot() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let reason = async || host.hub.member_status("a").map(|status| status.conditions[0].reason.clone());
    let nobody = t.a.manager_access().with_token("not-a-token");
    host.hub.add_member("a", nobody.config().unwrap()).unwrap();
    eventually("a refusal", &reason, |reason| reason.as_deref() == Some("Unauthorized")).await;

    let access = t.a.manager_access();
    host.hub.add_member("a", access.config().unwrap()).unwrap();
    eventually("a connection", &reason, |reason| reason.as_deref() == Some("Connected")).await;
    let client = host.fleet.members()[0].client().unwrap();
    host.hub.add_member("a", access.config().unwrap()).unwrap();
    host.barrier().await;
    client.apiserver_version().await.unwrap();
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_leaves_nothing_behind() {
    let hub = InProcessHub::open(MemoryStore::default()).await.unwrap();
    let spec = |member, edit: fn(&mut WorkTemplate)| {
        let mut template = WorkTemplate::default();
        edit(&mut template);
        WorkSpec::new(member, template)
    };
    hub.submit("web", spec("east", |_| ())).await.unwrap();
    let cases = [
        ("My/Work", spec("east", |_| ()), "\"My/Work\" is not a valid name"),
        ("new", spec("", |_| ()), "\"\" is not a valid name"),
        ("web", spec("west", |_| ()), "belongs to the member east"),
        ("new", spec("east", |work| work.manifests = vec![json!({}); 2001]), "more than 2000 manifests"),
        ("new", spec("east", |work| work.manifests_from.push(ManifestsSource::secret("more"))), "manifestsFrom"),
        ("new", spec("east", |work| work.default_namespace = Some("a/b".into())), "defaultNamespace"),
    ];
    for (work, spec, cause) in cases {
        let error = hub.submit(work, spec).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(matches!(hub.suspend("new").await, Err(InProcessError::NotFound(_))));
    assert_eq!(hub.works(), ["web"]);

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("broken"), "users: [{user: {token: hunter2}").unwrap();
    for name in ["broken", "missing"] {
        let error = MemberConfig::from_file(folder.path().join(name)).await.err().unwrap().to_string();
        assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_work_follows_its_member_its_schedule_and_a_timed_resumption() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let web = deployment("web", 3);
    let wait_replicas = async |replicas: u32| {
        t.a.wait(&web, &format!("to have {replicas} replicas"), |live| live["spec"]["replicas"] == replicas).await;
    };
    let member = || MemberConfig::from(t.a.manager_access().config().unwrap());
    host.deliver("web", &[&web]).await;

    host.hub.add_member("a", member().suspended(true)).unwrap();
    wait_replicas(0).await;
    host.hub.exempt_from_member_suspension("web", true).await.unwrap();
    wait_replicas(3).await;
    host.hub.set_awake("web", Some(&asleep_now())).await.unwrap();
    wait_replicas(0).await;
    host.hub.resume_for("web", Duration::from_secs(3600)).await.unwrap();
    wait_replicas(3).await;
    host.hub.suspend("web").await.unwrap();
    wait_replicas(0).await;

    assert!(matches!(host.hub.set_awake("web", Some("weekdays")).await, Err(InProcessError::Schedule(_))));
    assert!(matches!(member().awake("weekdays"), Err(InProcessError::Schedule(_))));
}

#[tokio::test]
async fn an_operators_works_have_dependencies_hooks_and_retries() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let migrate = crate::harness::annotated(crate::harness::pod("migrate"), "helm.sh/hook", "pre-install");
    let mut spec = host.spec(&[&migrate, &config_map("app", json!({}))]);
    spec.template.depends_on = vec![fleetcast_actors::api::Dependency::Work("base".to_owned())];
    host.hub.submit("app", spec).await.unwrap();
    let says = |words: &'static str| {
        move |status: &fleetcast_actors::api::WorkStatus| {
            status.conditions.iter().any(|found| found.message.contains(words))
        }
    };
    host.wait_until("app", says("the Work base")).await;
    t.a.create(&crate::harness::reference("v1", "ServiceAccount", "default")).await;
    host.deliver("base", &[&config_map("base", json!({}))]).await;

    let first = t.a.wait_exists(&migrate).await;
    t.a.patch_status(&migrate, json!({"phase": "Failed"})).await;
    host.wait_until("app", says("which has failed")).await;
    host.hub.retry("app").await.unwrap();
    t.a.wait(&migrate, "to run again", |pod| pod["metadata"]["uid"] != first["metadata"]["uid"]).await;
    t.a.patch_status(&migrate, json!({"phase": "Succeeded"})).await;
    host.wait_for("app", "Ready").await;
    host.stop().await;
}

#[tokio::test]
async fn an_operators_work_follows_the_values_of_its_member() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let settings = config_map("settings", json!({"host": "${{ values.host }}.${{ values.domain }}"}));
    let mut spec = host.spec(&[&settings]);
    spec.template.values = serde_json::from_value(json!({"domain": "example.com"})).unwrap();
    host.hub.submit("app", spec.clone()).await.unwrap();
    host.wait_until("app", |status| status.conditions.iter().any(|found| found.message.contains("values.host"))).await;
    for name in ["first", "second"] {
        let config = fleetcast_actors::MemberConfig::from(t.a.manager_access().config().unwrap());
        host.hub.add_member(&spec.cluster, config.value("host", name)).unwrap();
        host.wait_for("app", "Ready").await;
        assert_eq!(t.a.read(&settings).await["data"]["host"], format!("{name}.example.com"));
    }
    host.stop().await;
}
