//! The manager and the library behind one trait, so that both get the same Works and the same checks.

use std::collections::BTreeMap;
use std::fs;

use fleetcast_actors::{FileStore, Fleet, InProcessHub};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Fixture, config_map, eventually, work};
use crate::leadership::{ELECT, LONG_TERM};

pub trait Hub {
    /// Creates or replaces a Work, for member `a` and the test's namespace.
    async fn submit(&self, name: &str, spec: Value);
    async fn spec(&self, name: &str) -> Value;
    async fn set_suspended(&self, name: &str, suspended: bool);
    /// Waits until a condition of the Work's current generation has this reason, and `words` in its message.
    async fn wait_says(&self, name: &str, condition: &str, reason: &str, words: &str);
    /// Deletes the Work, and waits until it has gone.
    async fn delete(&self, name: &str);

    async fn wait(&self, name: &str, condition: &str, reason: &str) {
        self.wait_says(name, condition, reason, "").await;
    }
}

pub struct Manager<'a>(&'a Fixture);

impl<'a> Manager<'a> {
    /// With leader election and search, so that it writes its Lease and the status of a ResourceRegistry.
    pub async fn start(t: &'a Fixture) -> Self {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(t.file("search.crt"), pair.cert.pem()).unwrap();
        fs::write(t.file("search.key"), pair.signing_key.serialize_pem()).unwrap();
        let mut flags = vec![
            format!("--namespace={}", t.namespace),
            "--search-addr=127.0.0.1:0".to_owned(),
            format!("--search-tls-cert={}", t.file("search.crt").display()),
            format!("--search-tls-key={}", t.file("search.key").display()),
        ];
        flags.extend(ELECT.into_iter().chain(LONG_TERM).map(str::to_owned));
        t.manager.set_flags(&flags);
        t.start_manager().await;
        Self(t)
    }
}

impl Hub for Manager<'_> {
    async fn submit(&self, name: &str, spec: Value) {
        self.0.hub.apply("tests", &self.0.new_work(name, spec)).await;
    }

    async fn spec(&self, name: &str) -> Value {
        self.0.hub.read(&work(name)).await["spec"].take()
    }

    async fn set_suspended(&self, name: &str, suspended: bool) {
        self.0.set_suspended(name, suspended.then_some("true")).await;
    }

    async fn wait_says(&self, name: &str, condition: &str, reason: &str, words: &str) {
        self.0.wait_verdict(name, condition, reason, words).await;
    }

    async fn delete(&self, name: &str) {
        self.0.remove_work(name).await;
    }
}

/// An operator with a `FileStore` in the fixture's file `store`.
pub struct Library<'a> {
    t: &'a Fixture,
    hub: InProcessHub,
    fleet: Fleet,
    /// By the Work's name. The store holds no spec, so an operator submits each again when it starts.
    specs: Mutex<BTreeMap<String, Value>>,
}

impl<'a> Library<'a> {
    pub async fn start(t: &'a Fixture, specs: BTreeMap<String, Value>) -> Self {
        let hub = InProcessHub::open(FileStore::new(t.file("store"))).await.unwrap();
        let fleet = Fleet::builder().hub_id(&t.namespace).start(&hub).await.unwrap();
        hub.add_member("a", t.a.manager_access().config().unwrap()).unwrap();
        let library = Self { t, hub, fleet, specs: Mutex::default() };
        for (name, spec) in specs {
            library.submit(&name, spec).await;
        }
        library.hub.all_submitted();
        library
    }

    /// Creates a Work on the member, and deletes it again.
    pub async fn barrier(&self) {
        self.submit("barrier", json!({"manifests": [config_map("barrier-a", json!({}))]})).await;
        self.wait("barrier", "Applied", "Applied").await;
        self.delete("barrier").await;
    }

    /// Returns the specs for the next start.
    pub async fn stop(self) -> BTreeMap<String, Value> {
        self.fleet.shutdown().await;
        self.specs.into_inner()
    }
}

impl Hub for Library<'_> {
    async fn submit(&self, name: &str, spec: Value) {
        let spec = self.t.new_work(name, spec)["spec"].take();
        self.hub.submit(name, serde_json::from_value(spec.clone()).unwrap()).await.unwrap();
        self.specs.lock().insert(name.to_owned(), spec);
    }

    async fn spec(&self, name: &str) -> Value {
        self.specs.lock()[name].clone()
    }

    async fn set_suspended(&self, name: &str, suspended: bool) {
        let stored = if suspended { self.hub.suspend(name).await } else { self.hub.resume(name).await };
        stored.unwrap();
    }

    async fn wait_says(&self, name: &str, condition: &str, reason: &str, words: &str) {
        let what = format!("{name} to have {condition} with the reason {reason} and {words:?}");
        let probe = async || self.hub.status(name);
        eventually(&what, probe, |status| {
            let found = status.as_ref().and_then(|status| status.condition(condition));
            found.is_some_and(|found| found.reason == reason && found.message.contains(words))
        })
        .await;
    }

    async fn delete(&self, name: &str) {
        self.hub.delete(name);
        let is_gone = |works: &Vec<String>| works.iter().all(|work| work != name);
        eventually(&format!("{name} to go"), async || self.hub.works(), is_gone).await;
        self.specs.lock().remove(name);
    }
}
