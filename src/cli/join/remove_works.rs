//! `unjoin --keep` and `--drain`: deletes the Works of one member, and waits until they have gone.
//!
//! The MemberCluster is deleted first. The manager goes on serving a deleted member that has Works, but a WorkSet makes
//! no new Work for it. So no set has to be edited, and no other member is touched.

use std::collections::BTreeSet;
use std::time::Duration;

use fleetcast_actors::api::annotations::{ABANDON, ON_DELETE, RESUME};
use fleetcast_actors::api::conditions::{APPLIED, DELETING, READY, SUSPENDED};
use fleetcast_actors::api::{FINALIZER, MemberCluster, OnDelete, Work};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::rights::Scope;
use super::stranded::Coverage;
use super::{Error, stranded, works_of};
use crate::cli::delivery::{Delivery, NO_STATUS, explanation, keeper};
use crate::cli::output::{self, count};
use crate::cli::server::Server;
use crate::cli::wait::progress::{self, Progress};
use crate::messages::some_of;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What becomes of the objects on the member.
#[derive(Clone, Copy, PartialEq)]
pub enum Objects {
    Keep,
    Delete,
}

pub struct Removal<'a> {
    pub hub: &'a Server,
    pub registered: &'a MemberCluster,
    pub objects: Objects,
    pub coverage: Coverage<'a>,
}

impl Removal<'_> {
    /// Warns of what the user may not expect. Refuses a drain that cannot finish, while `join` can still repair that.
    pub fn check(&self, works: &[Work]) -> Result<(), Error> {
        let titles = |is_meant: fn(Delivery) -> bool| -> Vec<String> {
            works.iter().filter(|work| is_meant(Work::clone(work).into())).map(keeper).collect()
        };
        if self.objects == Objects::Keep {
            let suspended = titles(|work| work.is_suspended());
            if !suspended.is_empty() {
                output::warn(&format!(
                    "the suspended workloads of {} stay stopped; their annotation {RESUME} has the values to restore",
                    some_of(&suspended)
                ));
            }
            return Ok(());
        }
        if self.registered.metadata.deletion_timestamp.is_none()
            && let Some(why) = outage(self.registered).or_else(|| self.out_of_scope(works))
        {
            return Err(Error::CannotDrain { name: self.registered.name_any(), why });
        }
        let orphaning = titles(|work| work.keeps_objects() || work.template().on_delete == OnDelete::Orphan);
        if !orphaning.is_empty() {
            output::warn(&format!("objects of {} stay on the member, because of Orphan", some_of(&orphaning)));
        }
        Ok(())
    }

    /// A cluster-scoped object holds up no deletion, since the manager leaves it where it is.
    fn out_of_scope(&self, works: &[Work]) -> Option<String> {
        let scope = Scope::of(&self.registered.spec.namespaces);
        let namespaced = works.iter().flat_map(stranded::delivered).filter(|entry| entry.namespace.is_some());
        let titles: Vec<String> =
            namespaced.filter(|entry| !scope.contains(entry.namespace.as_deref())).map(stranded::title).collect();
        (!titles.is_empty()).then(|| format!("spec.namespaces leaves out {}", some_of(&titles)))
    }

    pub async fn run(mut self, timeout: Duration) -> Result<(), Error> {
        let (members, name) = (self.hub.objects::<MemberCluster>(), self.registered.name_any());
        members.delete(self.registered).await?;
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        let mut progress = Progress::start();
        let mut abandoned = BTreeSet::new();
        loop {
            let member = members.get(&name).await?;
            if member.as_ref().is_some_and(|member| member.uid() != self.registered.uid()) {
                return Err(Error::JoinedAgain(name));
            }
            let works = works_of(self.hub, &name).await?;
            // The manager removes its finalizer when it sees no Work either, so no set is about to create one.
            let is_held = member.iter().flat_map(ResourceExt::finalizers).any(|finalizer| finalizer == FINALIZER);
            if works.is_empty() && !is_held {
                break;
            }
            let mut details = Vec::new();
            for work in &works {
                let waits_for = self.advance(work, member.as_ref().filter(|_| is_held), &mut abandoned).await?;
                details.push(format!("work/{}: {waits_for}", work.name_any()));
            }
            let headline = match works.len() {
                0 => format!("membercluster/{name}: {NO_STATUS}"),
                left => format!("membercluster/{name}: waiting for {} to go", count(left, "Work")),
            };
            if began.elapsed() >= timeout {
                return Err(Error::WorksRemain {
                    timeout: timeout.try_into().unwrap_or_default(),
                    instead: if self.objects == Objects::Keep { "--abandon" } else { "--keep" },
                    waiting: progress::block(&headline, &details).collect::<Vec<_>>().join("\n"),
                });
            }
            progress.show(&headline, &details);
            sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
        drop(progress);
        if !abandoned.is_empty() {
            output::warn(&format!(
                "the hub could not reach some objects of {}, so those keep their fleetcast.io/ annotations",
                some_of(&Vec::from_iter(abandoned))
            ));
        }
        Ok(())
    }

    /// Takes the next steps for one Work, and returns what the Work waits for. `held` is the MemberCluster, if it has
    /// the manager's finalizer.
    async fn advance(
        &mut self,
        work: &Work,
        held: Option<&MemberCluster>,
        abandoned: &mut BTreeSet<String>,
    ) -> Result<String, Error> {
        let (works, name) = (self.hub.objects::<Work>(), work.name_any());
        let annotation = |key: &str| work.annotations().get(key).map(String::as_str);
        let keeps = self.objects == Objects::Keep;
        if keeps && annotation(ON_DELETE) != Some("Orphan") {
            // A manager of release 0.1.0 ignores the annotation, and follows `onDelete`.
            let metadata = json!({"uid": work.uid(), "annotations": {ON_DELETE: "Orphan"}});
            works.merge(&name, json!({"metadata": metadata, "spec": {"onDelete": "Orphan"}})).await?;
        }
        let outage = held.and_then(outage);
        if work.metadata.deletion_timestamp.is_none() {
            // Until the manager has seen the member's deletion, a set would make its Work again.
            if held.is_some_and(|member| condition(member, DELETING).is_none()) {
                return Ok(NO_STATUS.to_owned());
            }
            if keeps && outage.is_none() && is_resuming(work) {
                return Ok("waiting for its workloads to resume".to_owned());
            }
            works.delete(work).await?;
            return Ok(NO_STATUS.to_owned());
        }
        if keeps
            && annotation(ABANDON) != Some("true")
            && (outage.is_some() || self.has_only_stranded_objects(work).await)
        {
            works.merge(&name, json!({"metadata": {"uid": work.uid(), "annotations": {ABANDON: "true"}}})).await?;
            abandoned.insert(keeper(work));
        }
        let applied = || Delivery::from(work.clone()).condition(APPLIED).map(explanation);
        Ok(outage.or_else(applied).unwrap_or_else(|| NO_STATUS.to_owned()))
    }

    /// Whether the manager has finished with each object of a deleted Work that its rights reach. A Work with no
    /// entry left waits only for a kind that the manager cannot list.
    async fn has_only_stranded_objects(&mut self, work: &Work) -> bool {
        let current =
            work.status.as_ref().filter(|status| Some(status.observed_generation) == work.metadata.generation);
        let Some(status) = current else { return false };
        for entry in &status.manifests {
            if !self.coverage.strands(entry).await {
                return false;
            }
        }
        true
    }
}

/// If such a Work were orphaned now, its workloads would stay stopped although they were resumed.
fn is_resuming(work: &Work) -> bool {
    let state = work.status.as_ref().and_then(|status| status.condition(SUSPENDED));
    let is_stopped = state.is_some_and(|state| matches!(&*state.reason, "Suspending" | "Suspended" | "Resuming"));
    let request = work.annotations().get(fleetcast_actors::api::annotations::SUSPENDED);
    is_stopped && request.is_none_or(|value| value == "false")
}

fn condition<'a>(member: &'a MemberCluster, type_: &str) -> Option<&'a Condition> {
    member.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
}

/// Why the manager cannot reach the member, if it has said so of the current spec.
fn outage(member: &MemberCluster) -> Option<String> {
    let ready = condition(member, READY).filter(|ready| ready.observed_generation == member.metadata.generation)?;
    (ready.status == "False").then(|| explanation(ready))
}
