//! The manager's requests to the servers, and a barrier for showing that the manager makes no more requests.

use std::fmt;
use std::ops::Deref;

use fleetcast_actors::sandbox::{AuditEvent, AuditLog, AuditStage};
use serde_json::json;

use super::Fixture;
use super::manifests::config_map;
use super::wait::retry;

/// The prefix of the names of the barrier's own objects. Requests for those objects are left out of every count.
const BARRIER: &str = "barrier-";

/// Two rounds last longer than the manager coalesces writes, so a delayed write is seen.
const QUIET_ROUNDS: usize = 2;

/// A moment in the audit logs of a fixture's clusters.
pub struct Mark(Vec<(&'static str, AuditLog)>);

/// A request of the manager's, with the fields of its [`AuditEvent`].
#[derive(Clone, PartialEq)]
pub struct Request {
    /// `hub`, `a` or `b`.
    pub cluster: &'static str,
    event: AuditEvent,
}

impl Deref for Request {
    type Target = AuditEvent;

    fn deref(&self) -> &AuditEvent {
        &self.event
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cluster, self.event)
    }
}

impl Mark {
    /// The manager's finished requests since then: the hub's first, then each member's.
    pub fn requests(&self) -> Vec<Request> {
        let mut requests = Vec::new();
        for (cluster, log) in &self.0 {
            let events = log.clone().read().expect("read the audit log").into_iter();
            let counted =
                events.filter(|event| event.stage == AuditStage::Complete && !event.name.starts_with(BARRIER));
            requests.extend(counted.map(|event| Request { cluster, event }));
        }
        requests
    }

    /// The manager's creates, updates, patches and deletes, including those that were refused. Leases, access reviews
    /// and dry runs on the hub are left out.
    pub fn writes(&self) -> Vec<Request> {
        let exempt = ["coordination.k8s.io", "authentication.k8s.io", "authorization.k8s.io"];
        // Before a deletion, a namespaced manager asks in this way whether the CRD is being deleted.
        let is_trial = |request: &Request| request.cluster == "hub" && request.uri.contains("dryRun=All");
        let counts = |request: &Request| !exempt.contains(&&*request.group) && !is_trial(request);
        self.requests().into_iter().filter(|request| request.is_write() && counts(request)).collect()
    }

    /// Its writes to one cluster: `hub`, `a` or `b`.
    pub fn writes_to(&self, cluster: &str) -> Vec<Request> {
        self.writes().into_iter().filter(|request| request.cluster == cluster).collect()
    }

    /// The manager's GETs of single objects, except for Leases.
    pub fn gets(&self) -> Vec<Request> {
        let is_get = |request: &Request| request.verb == "get" && !["", "leases"].contains(&&*request.resource);
        self.requests().into_iter().filter(is_get).collect()
    }

    /// The lists that the manager has begun on members, including those that go on as watches.
    pub fn lists(&self) -> Vec<AuditEvent> {
        let events = self.0.iter().skip(1).flat_map(|(_, log)| log.clone().read().expect("read the audit log"));
        let is_list = |event: &AuditEvent| {
            event.verb == "list" || event.stage != AuditStage::Complete && event.uri.contains("sendInitialEvents=true")
        };
        events.filter(is_list).collect()
    }

    #[track_caller]
    pub fn assert_no_writes(&self) {
        let writes = self.writes();
        assert!(writes.is_empty(), "the manager wrote: {writes:#?}");
    }
}

impl Fixture {
    /// Starts counting the manager's requests.
    pub fn mark(&self) -> Mark {
        Mark([("hub", &self.hub)].into_iter().chain(self.members()).map(|(name, site)| (name, site.audit())).collect())
    }

    /// Returns when the manager has handled every earlier change, and has stopped writing.
    pub async fn settle(&self) {
        self.settle_via(&self.members().map(|(name, _)| name).collect::<Vec<_>>()).await;
    }

    /// Like [`settle`](Self::settle), but uses only these members. Use this when another member is unreachable.
    ///
    /// Each member gets a Work with one ConfigMap. Those Works are edited in rounds until the manager makes no other
    /// write, and are then deleted.
    pub async fn settle_via(&self, members: &[&str]) {
        let name = |member| format!("{BARRIER}{member}");
        let mut round = 0;
        let mut pass_an_edit = async || {
            round += 1;
            for member in members {
                let manifest = config_map(&name(member), json!({"round": round.to_string()}));
                let work = self.new_work(&name(member), json!({"cluster": member, "manifests": [manifest]}));
                self.hub.apply("tests", &work).await;
            }
            for member in members {
                self.wait_condition(&name(member), "Applied", "True").await;
            }
        };
        pass_an_edit().await;
        retry("the manager to come to rest", async || {
            let mark = self.mark();
            for _ in 0..QUIET_ROUNDS {
                pass_an_edit().await;
            }
            let writes = mark.writes();
            if writes.is_empty() { Ok(()) } else { Err(format!("{writes:#?}")) }
        })
        .await;
        for member in members {
            self.remove_work(&name(member)).await;
        }
    }

    /// Lets the manager settle, and asserts that it then stays quiet through another barrier.
    pub async fn assert_at_rest(&self) {
        self.settle().await;
        let mark = self.mark();
        self.settle().await;
        mark.assert_no_writes();
    }
}
