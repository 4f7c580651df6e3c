//! The library as an operator embeds it, through its public API and in the test's own process.
#![cfg(test)]

mod controller;
mod controller_members;
mod controller_reads;
mod election;
mod extensions;
mod lifecycle;
mod probe;
mod providers;
mod restart;
mod subscriptions;
mod works;

use std::time::Duration;

use fleetcast_actors::api::{WorkSpec, WorkStatus, WorkTemplate, conditions::APPLIED};
use fleetcast_actors::{Fleet, FleetBuilder, InProcessHub, IntentStore, MemoryStore};
use serde_json::{Value, json};

use crate::harness::{Fixture, config_map};

async fn one_member() -> Fixture {
    Fixture::builder().manager_stopped().start().await
}

async fn two_members() -> Fixture {
    Fixture::builder().two_members().manager_stopped().start().await
}

/// Only a failing test waits this long.
async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(Duration::from_secs(120), future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// An embedding operator that serves the fixture's members, instead of the fixture's manager.
struct Host<'a> {
    t: &'a Fixture,
    hub: InProcessHub,
    fleet: Fleet,
}

impl<'a> Host<'a> {
    /// An operator with an empty store.
    async fn new(t: &'a Fixture) -> Self {
        Self::with(t, Fleet::builder()).await
    }

    async fn with(t: &'a Fixture, builder: FleetBuilder) -> Self {
        let host = Self::recovering(t, builder, MemoryStore::default()).await;
        host.hub.all_submitted();
        host
    }

    async fn recovering(t: &'a Fixture, builder: FleetBuilder, store: impl IntentStore) -> Self {
        let hub = InProcessHub::open(store).await.unwrap();
        let fleet = builder.hub_id(&t.namespace).start(&hub).await.unwrap();
        let host = Self { t, hub, fleet };
        t.members().for_each(|(name, _)| host.join(name));
        host
    }

    fn join(&self, member: &str) {
        let (_, site) = self.t.members().find(|(name, _)| *name == member).unwrap();
        self.hub.add_member(member, site.manager_access().config().unwrap()).unwrap();
    }

    /// A Work's spec for member `a` and the test's namespace.
    fn spec(&self, manifests: &[&Value]) -> WorkSpec {
        let mut template = WorkTemplate::new(manifests.iter().copied().cloned());
        template.default_namespace = Some(self.t.namespace.clone());
        WorkSpec::new("a", template)
    }

    async fn submit(&self, work: &str, manifests: &[&Value]) {
        self.hub.submit(work, self.spec(manifests)).await.unwrap();
    }

    async fn wait_until(&self, work: &str, accept: impl FnMut(&WorkStatus) -> bool) -> WorkStatus {
        let waited = tokio::time::timeout(Duration::from_secs(120), self.hub.wait_until(work, accept)).await;
        waited.unwrap_or_else(|_| panic!("gave up waiting for {work}: {:#?}", self.hub.status(work))).unwrap()
    }

    async fn wait_for(&self, work: &str, condition: &str) -> WorkStatus {
        self.wait_until(work, |status| status.is_true(condition)).await
    }

    async fn deliver(&self, work: &str, manifests: &[&Value]) -> WorkStatus {
        self.submit(work, manifests).await;
        self.wait_for(work, APPLIED).await
    }

    /// Creates a Work on member `a`, and deletes it again.
    async fn barrier(&self) {
        self.deliver("barrier", &[&config_map("barrier-a", json!({}))]).await;
        self.hub.delete("barrier");
        in_time("the barrier to go", self.hub.wait_deleted("barrier")).await;
    }

    async fn stop(self) {
        self.fleet.shutdown().await;
    }
}
