//! `unjoin --keep` and `--drain`: deletes the Works of one member, and waits until they have gone.
//!
//! The MemberCluster is deleted before the Works. The manager keeps serving a deleted member while it has Works, but a
//! WorkSet creates no new Work for such a member. So no set has to be edited.

use std::collections::BTreeSet;
use std::time::Duration;

use fleetcast_actors::api::annotations::{ABANDON, FAILED_SPEC, ON_DELETE, RESUME};
use fleetcast_actors::api::conditions::{APPLIED, DELETING, READY, ROLLED_OUT, SUSPENDED};
use fleetcast_actors::api::{FINALIZER, MemberCluster, OnDelete, Reason, WORK_SET_LABEL, Work, WorkSet};
use fleetcast_actors::internal::asks_to_be_suspended;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::stranded::Coverage;
use super::{Error, stranded, works_of};
use crate::cli::delivery::{Delivery, NO_STATUS, explanation, owner_title};
use crate::cli::output::{self, count};
use crate::cli::server::Server;
use crate::cli::wait::progress::{self, Progress};
use crate::messages::{safe, some_of};
use crate::names;

const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(2);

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
    /// Warns of outcomes that the user may not expect, and refuses a drain that cannot finish. The refusal must come
    /// before the MemberCluster is deleted, because until then `join` can repair the member's access.
    pub async fn check(&mut self, works: &[Work]) -> Result<(), Error> {
        let titles = |predicate: &dyn Fn(Delivery) -> bool| -> Vec<String> {
            works.iter().filter(|work| predicate(Work::clone(work).into())).map(owner_title).collect()
        };
        if self.objects == Objects::Keep {
            let suspended = titles(&|work| work.is_suspended_on(self.registered));
            if !suspended.is_empty() {
                output::warn(&format!(
                    "the suspended workloads of {} stay stopped; their annotation {RESUME} has the values to restore",
                    some_of(&suspended)
                ));
            }
            return Ok(());
        }
        if self.registered.metadata.deletion_timestamp.is_none()
            && let Some(why) = outage(self.registered).or(self.explain_stranded_objects(works).await)
        {
            return Err(Error::CannotDrain { name: self.registered.name_any(), why: safe(&why) });
        }
        let orphaning = titles(&|work| work.keeps_objects() || work.template().on_delete == OnDelete::Orphan);
        if !orphaning.is_empty() {
            output::warn(&format!("objects of {} stay on the member, because of Orphan", some_of(&orphaning)));
        }
        Ok(())
    }

    /// Names the namespaced objects that the manager may not delete, if there are any. A cluster-scoped object blocks
    /// no deletion, since the manager leaves such an object on the member.
    async fn explain_stranded_objects(&mut self, works: &[Work]) -> Option<String> {
        let mut titles = Vec::new();
        for entry in works.iter().flat_map(stranded::delivered).filter(|entry| entry.namespace.is_some()) {
            if self.coverage.is_out_of_reach(entry).await {
                titles.push(stranded::title(entry));
            }
        }
        (!titles.is_empty()).then(|| format!("its role or spec.namespaces leaves out {}", some_of(&titles)))
    }

    /// Sets each Work to orphan its objects, and waits until the manager has seen the change.
    ///
    /// This must come before any deletion. A Work may keep a dropped object only because a set or another Work lists
    /// the object. Once that set or Work is gone, the first Work would delete the object.
    pub async fn protect_objects(&self, deadline: Deadline) -> Result<(), Error> {
        let name = self.registered.name_any();
        let mut poller = Poller::new(deadline, Objects::Keep);
        loop {
            let mut details = Vec::new();
            for work in works_of(self.hub, &name).await? {
                let seen = work.status.as_ref().map(|status| status.observed_generation);
                if self.ask_to_orphan(&work).await? || seen != work.metadata.generation {
                    details.push(format!("work/{}: {NO_STATUS}", work.name_any()));
                }
            }
            let member = self.hub.objects::<MemberCluster>().get(&name).await?;
            // The manager deletes nothing on a member that it cannot reach.
            if details.is_empty() || member.as_ref().and_then(outage).is_some() {
                return Ok(());
            }
            let headline =
                format!("membercluster/{name}: setting onDelete: Orphan on {}", count(details.len(), "Work"));
            poller.wait(&headline, &details).await?;
        }
    }

    /// Returns whether the Work had to be changed.
    async fn ask_to_orphan(&self, work: &Work) -> Result<bool, Error> {
        let has_annotation = work.annotations().get(ON_DELETE).is_some_and(|value| value == "Orphan");
        if has_annotation && work.spec.template.on_delete == OnDelete::Orphan {
            return Ok(false);
        }
        // The annotation keeps a deleted Work's objects, whatever their manifests say. `onDelete` also covers prunes.
        let metadata = json!({"uid": work.uid(), "annotations": {ON_DELETE: "Orphan"}});
        let patch = json!({"metadata": metadata, "spec": {"onDelete": "Orphan"}});
        self.hub.objects::<Work>().merge(&work.name_any(), patch).await?;
        Ok(true)
    }

    pub async fn run(mut self, deadline: Deadline) -> Result<(), Error> {
        let members = self.hub.objects::<MemberCluster>();
        let name = self.registered.name_any();
        members.delete(self.registered).await?;
        let mut poller = Poller::new(deadline, self.objects);
        let mut abandoned = BTreeSet::new();
        loop {
            let member = members.get(&name).await?;
            if member.as_ref().is_some_and(|member| member.uid() != self.registered.uid()) {
                return Err(Error::JoinedAgain(name));
            }
            let works = works_of(self.hub, &name).await?;
            // The manager removes its finalizer only when it sees no Work. After that, no set creates a Work here.
            let has_finalizer = member.iter().flat_map(ResourceExt::finalizers).any(|finalizer| finalizer == FINALIZER);
            if works.is_empty() && !has_finalizer {
                break;
            }
            let mut details = Vec::new();
            for work in &works {
                let waits_for =
                    self.remove_work(work, member.as_ref().filter(|_| has_finalizer), &mut abandoned).await?;
                details.push(format!("work/{}: {waits_for}", work.name_any()));
            }
            let headline = match works.len() {
                0 => format!("membercluster/{name}: {NO_STATUS}"),
                left => format!("membercluster/{name}: waiting for {} to go", count(left, "Work")),
            };
            poller.wait(&headline, &details).await?;
        }
        drop(poller);
        if !abandoned.is_empty() {
            output::warn(&format!(
                "the hub could not reach some objects of {}, so those keep their fleetcast.io/ annotations",
                some_of(&Vec::from_iter(abandoned))
            ));
        }
        Ok(())
    }

    /// Takes the next steps in removing one Work, and returns what the removal waits for. `member` is `None` unless the
    /// MemberCluster has the manager's finalizer.
    async fn remove_work(
        &mut self,
        work: &Work,
        member: Option<&MemberCluster>,
        abandoned: &mut BTreeSet<String>,
    ) -> Result<String, Error> {
        let works = self.hub.objects::<Work>();
        let name = work.name_any();
        let annotation = |key: &str| work.annotations().get(key).map(String::as_str);
        let keeps = self.objects == Objects::Keep;
        if keeps {
            // A set may have made this Work since the others were protected.
            self.ask_to_orphan(work).await?;
        }
        let outage = member.and_then(outage);
        if work.metadata.deletion_timestamp.is_none() {
            // Until the manager has seen the member's deletion, a set would make its Work again.
            if member.is_some_and(|member| condition(member, DELETING).is_none()) {
                return Ok(NO_STATUS.to_owned());
            }
            if keeps && outage.is_none() && is_resuming(work, member.unwrap_or(self.registered)) {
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
            abandoned.insert(owner_title(work));
        }
        let applied = || Delivery::from(work.clone()).condition(APPLIED).map(explanation);
        Ok(outage.or_else(applied).unwrap_or_else(|| NO_STATUS.to_owned()))
    }

    /// Whether each remaining object of a deleted Work is beyond the manager's rights. This is also true if no entry is
    /// left, because the Work then waits only for a kind that the manager cannot list.
    async fn has_only_stranded_objects(&mut self, work: &Work) -> bool {
        let current =
            work.status.as_ref().filter(|status| Some(status.observed_generation) == work.metadata.generation);
        let Some(status) = current else { return false };
        for entry in &status.manifests {
            if !self.coverage.is_out_of_reach(entry).await {
                return false;
            }
        }
        true
    }
}

/// One timeout for all the waits of a command.
#[derive(Clone, Copy)]
pub struct Deadline {
    began: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout }
    }
}

struct Poller {
    deadline: Deadline,
    objects: Objects,
    interval: Duration,
    progress: Progress,
}

impl Poller {
    fn new(deadline: Deadline, objects: Objects) -> Self {
        Self { deadline, objects, interval: FIRST_POLL_INTERVAL, progress: Progress::start() }
    }

    /// Shows the progress, and sleeps until the next poll. After the deadline, fails with the progress in the error.
    async fn wait(&mut self, headline: &str, details: &[String]) -> Result<(), Error> {
        let Deadline { began, timeout } = self.deadline;
        if began.elapsed() >= timeout {
            return Err(Error::WorksRemain {
                timeout: timeout.try_into().unwrap_or_default(),
                instead: if self.objects == Objects::Keep { "--abandon" } else { "--keep" },
                waiting: progress::block(headline, details).collect::<Vec<_>>().join("\n"),
            });
        }
        self.progress.show(headline, details);
        sleep(self.interval).await;
        self.interval = (self.interval * 3 / 2).min(LONGEST_POLL_INTERVAL);
        Ok(())
    }
}

/// Refuses to remove a member that has halted a rollout. A rollout ignores a member that is being deleted, so the next
/// member would get the spec that failed.
pub async fn refuse_to_lift_a_halt(hub: &Server, works: &[Work]) -> Result<(), Error> {
    for work in works.iter().filter(|work| work.annotations().contains_key(FAILED_SPEC)) {
        let Some(name) = work.labels().get(WORK_SET_LABEL).and_then(|set| names::subdomain(set).ok()) else { continue };
        let Some(set) = hub.objects::<WorkSet>().get(&name).await?.map(Delivery::from) else { continue };
        let is_halted = set.reason(ROLLED_OUT) == Some(Reason::Halted);
        if is_halted && !set.is_paused() {
            return Err(Error::LiftsHalt { set: name, name: work.spec.cluster.clone() });
        }
    }
    Ok(())
}

/// Whether a suspension has been lifted and the workloads are not restored yet. Orphaning the Work at that point would
/// leave them stopped.
fn is_resuming(work: &Work, member: &MemberCluster) -> bool {
    let reason = work.status.as_ref().and_then(|status| status.condition(SUSPENDED)).and_then(Reason::of);
    let is_stopped = matches!(reason, Some(Reason::Suspending | Reason::Suspended | Reason::Resuming));
    is_stopped && asks_to_be_suspended(&work.metadata, Some(&member.metadata)) == Some(false)
}

fn condition<'a>(member: &'a MemberCluster, type_: &str) -> Option<&'a Condition> {
    member.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
}

/// Why the manager cannot reach the member, if the status of the member's current spec says so.
fn outage(member: &MemberCluster) -> Option<String> {
    let ready = condition(member, READY).filter(|ready| ready.observed_generation == member.metadata.generation)?;
    (ready.status == "False").then(|| explanation(ready))
}
