//! Turns a tended object into its status entry.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{
    pass::{Halt, Pass},
    requests::Miss,
    tend::{Subject, Tended, Tenure},
};
use crate::{
    api::{Diff, Health},
    client::{Call, RequestError, Resource},
    informer::{CacheRead, Informer},
    object::{identity::Kind, metadata::Metadata, pod_owners::is_pod_of},
    rules::{
        apply::{Step, SyncStatus},
        health::{has_finished, schema::StatusSchema},
        status::summary::{NotAppliedReason, Outcome, Suspension},
        suspend::Stop,
    },
};

const SCHEMA_LIFE: Duration = Duration::from_secs(300);
/// A suspension must not be confirmed on an old schema, but a Work's objects of one kind can share a look at it.
const SCHEMA_LIFE_WHEN_SUSPENDED: Duration = Duration::from_secs(2);
/// A new CRD reaches the OpenAPI documents shortly after it is served. An aggregated server's kind may never do so.
const PUBLICATION_WAIT: Duration = Duration::from_secs(15);
const CONTESTED: &str = "another writer keeps changing it, so repairs are backed off";

impl Pass<'_> {
    /// None if its Pods are not known yet. The entry does not name its object.
    pub(super) async fn describe(
        &self,
        subject: &mut Subject<'_>,
        tended: Tended<'_>,
    ) -> Result<Option<Outcome>, Miss> {
        let kind = &subject.identity.kind;
        let mut outcome = Outcome::default();
        outcome.entry.health = Health::Missing;
        if let (Some((metadata, Tenure::Ours { .. })), Some(live)) = (&tended.object, tended.live) {
            let schema = self.status_schema(subject).await?;
            let fields = tended.desired.map_or(&[][..], |desired| &desired.options.status_fields);
            let assessment = self
                .policy
                .kinds
                .health(kind, &live.object, schema.reports_health)
                .map_err(|panic| self.rule_panicked(&panic))?;
            let reported = self.policy.dialect.report(&self.policy.kinds, kind, &live.object, fields);
            outcome.entry.status = reported.map_err(|panic| self.rule_panicked(&panic))?;
            (outcome.entry.health, outcome.entry.message) = (assessment.health, assessment.message);
            if self
                .describe_suspension(subject, &tended, (metadata, &live.object), schema, &mut outcome)
                .await?
                .is_none()
            {
                return Ok(None);
            }
        }
        if let (SyncStatus::Shared, Some(live)) = (&tended.plan.sync_status, tended.live) {
            let assessment =
                self.policy.kinds.health(kind, &live.object, false).map_err(|panic| self.rule_panicked(&panic))?;
            (outcome.entry.health, outcome.entry.message) = (assessment.health, assessment.message);
        }
        if tended.desired.is_some() {
            self.describe_delivery(subject, tended, &mut outcome);
        }
        Ok(Some(outcome))
    }

    fn describe_delivery(&self, subject: &Subject, tended: Tended, outcome: &mut Outcome) {
        let entry = &mut outcome.entry;
        let (obstacle, health, message) = match tended.plan.sync_status {
            SyncStatus::InSync | SyncStatus::Shared => (None, None, None),
            SyncStatus::Undelivered => {
                let health = tended.object.is_some().then_some(Health::Progressing);
                (
                    Some(NotAppliedReason::DeliveryPaused),
                    health,
                    Some("delivery is paused, so the manifest is not applied yet".to_owned()),
                )
            }
            SyncStatus::Drifted(diffs) => {
                let message = if tended.contested {
                    CONTESTED.to_owned()
                } else {
                    format!("it differs from its manifest at {}", first_path(&diffs))
                };
                (outcome.drifted, entry.diffs) = (true, diffs);
                (Some(NotAppliedReason::Drifted), None, Some(message))
            }
            SyncStatus::Deleted => {
                outcome.drifted = true;
                (
                    Some(NotAppliedReason::Drifted),
                    None,
                    Some(if tended.contested { CONTESTED } else { "it was deleted on the member" }.to_owned()),
                )
            }
            SyncStatus::Ran => match subject.memory.final_entry(&subject.identity.kind) {
                Some(last) => return *entry = last,
                None => {
                    outcome.excused = true;
                    (
                        None,
                        None,
                        Some(
                            "it vanished before its end was seen; it is not run again until its manifest changes"
                                .to_owned(),
                        ),
                    )
                }
            },
            SyncStatus::Deferred => {
                entry.message = Some("a bare Pod cannot be created stopped, so it is created on resume".to_owned());
                return entry.health = Health::Suspended;
            }
            SyncStatus::Conflict(diffs) => {
                let message = match &tended.object {
                    Some((_, Tenure::Taken(owner))) => {
                        // The owner can vanish from the hub with no event on the member.
                        self.polls.set(true);
                        match diffs.is_empty() {
                            true => format!("it belongs to {owner}; drop it there to hand it over"),
                            false => format!(
                                "it belongs to {owner}, and can be shared only if they agree; it differs at {}",
                                first_path(&diffs)
                            ),
                        }
                    }
                    _ if diffs.is_empty() => {
                        "it exists and is not ours; to take it over, set onConflict: Adopt".to_owned()
                    }
                    _ => format!("it exists and is not adopted, because it differs at {}", first_path(&diffs)),
                };
                entry.diffs = diffs;
                (Some(NotAppliedReason::Conflict), Some(Health::Failed), Some(message))
            }
            SyncStatus::Withheld(why) => (Some(NotAppliedReason::ApplyFailed), None, Some(why)),
            SyncStatus::Terminating => {
                let message = "it is being deleted on the member, and can be created again when it is gone";
                (Some(NotAppliedReason::Pending), Some(Health::Progressing), Some(message.to_owned()))
            }
        };
        (outcome.obstacle, entry.applied) = (obstacle, obstacle.is_none());
        outcome.contested = tended.contested && outcome.drifted;
        entry.health = health.unwrap_or(entry.health);
        entry.message = message.or(entry.message.take());
        if let Some(error) = subject.memory.trouble().and_then(|trouble| trouble.delivery.message.clone()) {
            (outcome.obstacle, entry.health, entry.message) =
                (Some(NotAppliedReason::ApplyFailed), Health::Failed, Some(error));
        }
    }

    async fn describe_suspension(
        &self,
        subject: &mut Subject<'_>,
        tended: &Tended<'_>,
        (metadata, live): (&Metadata, &Value),
        schema: StatusSchema,
        outcome: &mut Outcome,
    ) -> Result<Option<()>, Miss> {
        let kind = &subject.identity.kind;
        let held_back = tended.plan.steps.iter().any(|step| matches!(step, Step::Suspend(_) | Step::Resume(_)));
        let error = subject.memory.trouble().and_then(|trouble| trouble.suspension.message.clone());
        let obstacle =
            held_back.then(|| error.unwrap_or_else(|| CONTESTED.to_owned())).or(tended.plan.refusal.map(str::to_owned));
        if let Some(why) = obstacle {
            outcome.entry.message = Some(why.clone());
            outcome.suspension = Suspension::Pending(why);
            return Ok(Some(()));
        }
        if !tended.plan.stops || has_finished(kind.group(), kind.name(), live) {
            return Ok(Some(()));
        }
        let pending =
            match tended.suspender.stop(live, schema.reports_suspension).map_err(|panic| self.rule_panicked(&panic))? {
                Stop::NotWaitedFor => return Ok(Some(())),
                Stop::MayStillRun => {
                    outcome.suspension = Suspension::MayStillRun;
                    return Ok(Some(()));
                }
                Stop::Pending(why) => Some(why.to_owned()),
                Stop::Confirmed => None,
                Stop::OnceItsPodsAreGone
                    if subject.memory.stopped_at.is_some() && subject.memory.stopped_at == metadata.generation() =>
                {
                    None
                }
                Stop::OnceItsPodsAreGone => match self.has_pods(kind, metadata).await? {
                    CacheRead::Known(true) => Some("waiting for its Pods to stop".to_owned()),
                    CacheRead::Known(false) => {
                        subject.memory.stopped_at = metadata.generation();
                        None
                    }
                    CacheRead::Failing(why) => Some(why),
                    CacheRead::Pending | CacheRead::Unsynced => return Ok(None),
                },
            };
        outcome.entry.health = if pending.is_some() { Health::Progressing } else { Health::Suspended };
        outcome.entry.message.clone_from(&pending);
        outcome.suspension = pending.map_or(Suspension::Settled, Suspension::Pending);
        Ok(Some(()))
    }

    /// Whether any Pod of the workload runs or is terminating.
    async fn has_pods(&self, kind: &Kind, workload: &Metadata) -> Result<CacheRead<bool>, Halt> {
        let Ok(pods) = self.session.discovery.resolve(&Kind::parse("Pod"), None) else {
            return Ok(CacheRead::Known(false));
        };
        let informer = self.site.informer(pods);
        let sight = informer.find_in(workload.namespace(), self.session.incarnation, |pod| {
            is_pod_of(pod, kind, workload.name(), workload.uid())
        });
        // Before the GETs, or a Pod that goes meanwhile would wake nobody.
        let may_remain = !matches!(&sight, CacheRead::Known(found) if found.is_empty());
        let lookout = may_remain.then(|| informer.watch_pods(workload, self.claimant));
        let remain = match sight {
            CacheRead::Known(found) => CacheRead::Known(self.any_unfinished(pods, &found).await?),
            CacheRead::Failing(why) => CacheRead::Failing(why),
            CacheRead::Pending | CacheRead::Unsynced => CacheRead::Unsynced,
        };
        if !matches!(remain, CacheRead::Known(false)) {
            self.pod_watches.borrow_mut().extend(lookout);
        }
        Ok(remain)
    }

    /// An evicted Pod stays for good, and metadata does not tell it from a running one.
    async fn any_unfinished(&self, resource: &Resource, pods: &[Metadata]) -> Result<bool, Halt> {
        if pods.iter().any(|pod| pod.rest().deletion_timestamp.is_some()) {
            return Ok(true);
        }
        for pod in pods {
            let finished = match self.send(|| Call::get(resource.object(pod.namespace(), pod.name()))).await? {
                Ok(reply) => serde_json::from_slice(&reply).is_ok_and(|pod| has_finished("", "Pod", &pod)),
                Err(error) => error.code() == Some(404),
            };
            if !finished {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn status_schema(&self, subject: &Subject<'_>) -> Result<StatusSchema, Halt> {
        let resource = subject.informer.resource();
        let life = if self.suspended { SCHEMA_LIFE_WHEN_SUSPENDED } else { SCHEMA_LIFE };
        match subject.informer.schema.get() {
            _ if !resource.kind.is_custom() => return Ok(StatusSchema::default()),
            Some((read, schema)) if read.elapsed() < life => return Ok(schema),
            _ => {}
        }
        let path = resource.definition();
        let schema = match self.send(|| Call::get(&path)).await? {
            Ok(crd) => StatusSchema::of_crd(&crd, &resource.version).unwrap_or_default(),
            Err(error) if error.code() == Some(403) => self.published_schema(subject.informer).await?,
            // An aggregated server defines it.
            Err(error) if error.code() == Some(404) => StatusSchema::default(),
            Err(_) => return Err(Halt::Later),
        };
        subject.informer.schema.set(Some((Instant::now(), schema)));
        Ok(schema)
    }

    /// No Role can grant reading a CRD, but every account may read the OpenAPI documents that are made from them.
    async fn published_schema(&self, informer: &Informer) -> Result<StatusSchema, Halt> {
        let resource = informer.resource();
        let path = resource.open_api();
        let published = match self.send(|| Call::get(&path)).await? {
            Ok(document) => StatusSchema::of_open_api(&document, &resource.kind),
            Err(error) if error.code() == Some(404) => None,
            Err(error) if error.code() == Some(403) || matches!(error, RequestError::Oversized) => {
                Some(StatusSchema::default())
            }
            Err(_) => return Err(Halt::Later),
        };
        let missing_since = published.is_none().then(|| informer.unpublished_since.get().unwrap_or_else(Instant::now));
        informer.unpublished_since.set(missing_since);
        // With no schema, an object counts as Ready as soon as it exists.
        if missing_since.is_some_and(|since| since.elapsed() < PUBLICATION_WAIT) {
            return Err(Halt::Later);
        }
        Ok(published.unwrap_or_default())
    }
}

fn first_path(diffs: &[Diff]) -> String {
    let more = if diffs.len() > 1 { " and elsewhere" } else { "" };
    crate::object::text::clip(format!("{}{more}", diffs.first().map_or("", |diff| &diff.path)))
}
