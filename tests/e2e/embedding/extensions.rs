//! The host's own rules and actors, and their panics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use fleetcast_actors::actix::{Actor, ActorContext, AsyncContext, Context, StreamHandler};
use fleetcast_actors::api::Health;
use fleetcast_actors::api::conditions::{READY, SUSPENDED};
use fleetcast_actors::{Event, Fleet, Interest, KindRules, Statuses};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Host, one_member};
use crate::harness::{Fixture, config_map, eventually, widget, widget_crd};

struct Database;

impl KindRules for Database {
    fn health(&self, object: &Value) -> Option<(Health, Option<String>)> {
        let serving = object["status"]["phase"] == "Serving";
        Some(if serving { (Health::Ready, None) } else { (Health::Progressing, Some("it is not serving".into())) })
    }

    fn mirror(&self, object: &Value) -> Option<Value> {
        Some(json!({"rows": object["status"]["rows"]}))
    }

    fn suspend(&self, _: &Value) -> Option<Vec<(String, Value)>> {
        Some(vec![("/spec/hibernate".into(), json!(true))])
    }

    fn has_stopped(&self, object: &Value) -> Option<bool> {
        Some(object["status"]["phase"] == "Hibernating")
    }

    fn combine(&self, statuses: &Statuses<'_>) -> Option<Value> {
        Some(json!({"rows": statuses.iter().filter_map(|(_, status)| status["rows"].as_u64()).sum::<u64>()}))
    }
}

#[tokio::test]
async fn one_trait_teaches_a_kind_its_health_status_suspension_and_sum() {
    let t = Fixture::builder().two_members().manager_stopped().start().await;
    let host = Host::with(&t, Fleet::builder().kind_rules(&t.group(), "Widget", Database)).await;
    let database = widget(&t.group(), "orders", json!({"size": 1}));
    let mut statuses = Vec::new();
    for (name, member) in t.members() {
        let mut spec = host.spec(&[&database, &widget_crd(&t.group())]);
        spec.cluster = name.into();
        host.hub.submit(name, spec).await.unwrap();
        host.wait_until(name, |status| status.manifests[0].message.as_deref() == Some("it is not serving")).await;
        member.patch_status(&database, json!({"phase": "Serving", "rows": 21})).await;
        statuses.push((name, host.wait_for(name, READY).await));
    }
    assert_eq!(statuses[0].1.manifests[0].status, Some(json!({"rows": 21})));
    let combined = host.fleet.combine_statuses(statuses.iter().map(|(name, status)| (*name, Some(status))));
    assert_eq!(combined[0].status, Some(json!({"rows": 42})));

    host.hub.suspend("a").await.unwrap();
    t.a.wait(&database, "to be told to hibernate", |live| live["spec"]["hibernate"] == true).await;
    assert_eq!(host.wait_until("a", |_| true).await.condition(SUSPENDED).unwrap().reason, "Suspending");
    t.a.patch_status(&database, json!({"phase": "Hibernating"})).await;
    host.wait_for("a", SUSPENDED).await;
    host.hub.resume("a").await.unwrap();
    t.a.wait(&database, "to be as it was", |live| live["spec"] == database["spec"]).await;
}

/// Panics on the object `poison`, until the test turns that off.
#[derive(Clone, Default)]
struct Allergy {
    cured: Arc<AtomicBool>,
    panics: Arc<AtomicUsize>,
}

impl Allergy {
    fn touch(&self, name: &str) {
        if name == "poison" && !self.cured.load(SeqCst) {
            self.panics.fetch_add(1, SeqCst);
            panic!("on purpose");
        }
    }
}

impl KindRules for Allergy {
    fn health(&self, object: &Value) -> Option<(Health, Option<String>)> {
        self.touch(object["metadata"]["name"].as_str()?);
        None
    }
}

#[tokio::test]
async fn a_panic_in_the_rules_fails_one_object_visibly_and_is_retried() {
    let t = one_member().await;
    let allergy = Allergy::default();
    let host = Host::with(&t, Fleet::builder().kind_rules("", "ConfigMap", allergy.clone())).await;
    host.submit("web", &[&config_map("poison", json!({})), &config_map("fine", json!({}))]).await;
    let status = host.wait_until("web", |status| status.manifests[1].health == Health::Ready).await;
    assert!(status.manifests[0].message.as_ref().is_some_and(|why| why.contains("panicked")), "{status:#?}");
    assert!(!status.is_true(READY));

    eventually("more tries", async || allergy.panics.load(SeqCst), |panics| *panics >= 4).await;
    allergy.cured.store(true, SeqCst);
    host.wait_for("web", READY).await;
}

/// Logs its start, its end and its events. It stops at the object `stop`, and can be made to panic.
struct Watcher {
    member: String,
    allergy: Allergy,
    log: Arc<Mutex<Vec<String>>>,
}

impl Actor for Watcher {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.log.lock().push(format!("{} started", self.member));
    }

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.log.lock().push(format!("{} stopped", self.member));
    }
}

impl StreamHandler<Event> for Watcher {
    fn handle(&mut self, event: Event, context: &mut Context<Self>) {
        match event {
            Event::Applied(object) if object.name() == "stop" => context.stop(),
            Event::Applied(object) => {
                self.allergy.touch(object.name());
                self.log.lock().push(format!("{} saw {}", self.member, object.name()));
            }
            _ => {}
        }
    }

    /// The actor keeps running after its stream ends, so that only the runtime can stop the actor.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

#[tokio::test]
async fn a_members_actor_is_restarted_after_a_panic_and_stays_stopped_once_its_member_leaves() {
    let t = Fixture::builder().two_members().manager_stopped().start().await;
    let (allergy, log) = (Allergy::default(), Arc::new(Mutex::new(Vec::new())));
    let given = (allergy.clone(), log.clone(), Interest::metadata_of::<ConfigMap>().namespaces([&t.namespace]));
    let builder = Fleet::builder().member_actor("watcher", move |member, context| {
        let (allergy, log, interest) = given.clone();
        context.add_stream(member.subscribe(interest));
        Watcher { member: member.name().to_owned(), allergy, log }
    });
    let host = Host::with(&t, builder).await;
    let count = |line: &str| log.lock().iter().filter(|logged| *logged == line).count();
    let logs = async |line: &str, times| eventually(line, async || count(line), |count| *count >= times).await;
    let shown = async |name: &str| {
        let member = host.fleet.snapshot().await.members.into_iter().find(|member| member.name == name)?;
        member.actors.first().map(|actor| (actor.state.clone(), actor.panics))
    };

    t.b().create(&config_map("poison", json!({}))).await;
    eventually("restarts", async || shown("b").await, |shown| shown.as_ref().is_some_and(|shown| shown.1 >= 3)).await;
    host.deliver("web", &[&config_map("fine", json!({}))]).await;
    logs("a saw fine", 1).await;
    assert_eq!((shown("a").await, count("a started")), (Some(("Running".into(), 0)), 1));
    assert!(host.fleet.snapshot().await.restarts >= 3);
    allergy.cured.store(true, SeqCst);
    logs("b saw poison", 1).await;

    // The Cluster actor stays while a Work names the member. The host's actor must stop all the same.
    let mut waiting = host.spec(&[]);
    waiting.cluster = "b".into();
    host.hub.submit("waiting", waiting).await.unwrap();
    let starts = count("b started");
    host.hub.remove_member("b");
    logs("b stopped", starts).await;
    t.a.create(&config_map("stop", json!({}))).await;
    logs("a stopped", 1).await;
    host.barrier().await;
    assert_eq!((shown("b").await, count("b started")), (None, starts));
    assert_eq!((shown("a").await, count("a started")), (Some(("Stopped".into(), 0)), 1));

    host.join("b");
    logs("b saw poison", 2).await;
    assert_eq!(shown("b").await, Some(("Running".into(), 0)));
    host.fleet.shutdown().await;
    assert_eq!(count("b stopped"), starts + 1);
}
