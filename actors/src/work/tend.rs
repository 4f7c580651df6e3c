//! Brings one object to where its Work wants it: look, plan, take a step, and look again.

use std::rc::Rc;

use tokio::time::Instant;

use super::{
    inventory::{Listed, blank_entry},
    memory::{Delivery, Failure, Memory, Trouble},
    pass::{Halt, Pass},
    requests::Miss,
};
use crate::{
    api::{Health, OnConflict, OnDrift},
    informer::{CacheRead, Informer, Object},
    object::{
        Live,
        identity::{Identity, fingerprint},
        metadata::Metadata,
        packed::Packed,
    },
    rules::{
        apply::{Found, Plan, Situation, Step, SyncStatus, plan},
        manifest::{desired::Desired, options::OnSuspend},
        prune::{disposal::is_created_by_kubernetes, is_container},
        status::summary::{NotAppliedReason, Outcome, Suspension},
        suspend::Suspender,
    },
};

/// More than any plan needs, with a few lost races.
const MOST_STEPS: usize = 10;

pub(super) struct Subject<'a> {
    pub identity: &'a Identity,
    pub informer: &'a Rc<Informer>,
    pub memory: &'a mut Memory,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Tenure {
    /// `marked` is false if no mark names this Work.
    Ours {
        marked: bool,
    },
    /// Another Work has it, and this names that Work.
    Taken(String),
    /// It was kept when a Work let go of it, and this Work may take it back.
    Retained,
    /// No Work has it, and Kubernetes creates it in every namespace.
    CreatedByKubernetes,
    Foreign,
}

/// An object as it was left, for describing it.
pub(super) struct Tended<'a> {
    pub plan: Plan,
    pub desired: Option<&'a Desired>,
    pub suspender: &'a Suspender<'a>,
    pub object: Option<(&'a Metadata, Tenure)>,
    pub live: Option<&'a Live>,
    /// A repair is being held back.
    pub contested: bool,
}

impl Pass<'_> {
    /// None if the object's state is not known yet. With a `veto`, which says why, the manifest is not applied.
    pub(super) async fn tend_listed(&self, listed: &mut Listed, veto: Option<&str>) -> Result<Option<Outcome>, Halt> {
        let Listed { manifest, identity, claim, problem, autoscaled, memory, .. } = listed;
        let mut complaint = problem.as_ref().map(|problem| (problem.obstacle(), problem.to_string()));
        complaint = complaint.or(veto.map(|why| (NotAppliedReason::ApplyFailed, why.to_owned())));
        let mut outcome = match problem.as_deref().filter(|problem| claim.is_none() && problem.hides_object()) {
            Some(problem) => self.unseen(memory, &problem.to_string()),
            None => Outcome::default(),
        };
        if let Some(informer) = claim.as_ref().map(|claim| &claim.informer) {
            let mut subject = Subject { identity, informer, memory };
            let (object, unwatched) = match self.look(&mut subject).await {
                Ok(Some(sight)) => sight,
                Ok(None) => return Ok(None),
                Err(miss) => return self.unreadable(&subject, miss, &manifest.version).map(Some),
            };
            let unchanged = subject.memory.kept(self.basis(object.as_ref()));
            if let Some(kept) = unchanged.filter(|_| unwatched.is_none() && complaint.is_none()) {
                self.site.runtime.metrics.member.writes_skipped.inc();
                return Ok(Some(kept));
            }
            let prepare = || self.policy.desired(manifest, identity, &self.source.spec, *autoscaled);
            let desired = complaint.is_none().then(prepare).transpose().unwrap_or_else(|error| {
                complaint = Some((NotAppliedReason::ApplyFailed, error.to_string()));
                None
            });
            let basis;
            (outcome, basis) = match Box::pin(self.tend(&mut subject, object, desired.as_ref())).await {
                Ok(Some(tended)) => tended,
                Ok(None) => return Ok(None),
                Err(miss) => return self.unreadable(&subject, miss, &manifest.version).map(Some),
            };
            if let Some(why) = unwatched {
                blind(&mut outcome, why);
            } else if complaint.is_none() {
                finish(&mut outcome, identity, &manifest.version, memory);
                memory.keep(&outcome, basis);
            }
        }
        if let Some((obstacle, message)) = complaint {
            let health = if obstacle == NotAppliedReason::Pending { Health::Missing } else { Health::Failed };
            (outcome.entry.health, outcome.entry.message, outcome.obstacle) = (health, Some(message), Some(obstacle));
        }
        finish(&mut outcome, identity, &manifest.version, memory);
        Ok(Some(outcome))
    }

    /// Suspends or resumes an object that waits to be removed. None if its state is not known yet.
    pub(super) async fn tend_dropped(
        &self,
        subject: &mut Subject<'_>,
        object: &Object,
    ) -> Result<Option<Outcome>, Halt> {
        if let Some(kept) = subject.memory.kept(self.basis(Some(object))) {
            return Ok(Some(kept));
        }
        match self.tend(subject, Some(object.clone()), None).await {
            Ok(Some((outcome, basis))) => {
                // What is kept of a Job or Pod is its result.
                if !subject.identity.kind.runs_once() {
                    subject.memory.keep(&outcome, basis);
                }
                Ok(Some(outcome))
            }
            Ok(None) => Ok(None),
            Err(miss) => Ok(Some(self.unseen(subject.memory, &miss.into_message()?))),
        }
    }

    /// All that a settled outcome depends on, besides the spec.
    fn basis(&self, object: Option<&Object>) -> u64 {
        fingerprint((object.map(|object| (object.uid(), object.resource_version())), self.suspended))
    }

    /// An object that we have created and cannot see, for the reason `why`, cannot be confirmed to have stopped.
    pub(super) fn unseen(&self, memory: &Memory, why: &str) -> Outcome {
        let may_run = self.suspended && memory.uid.is_some();
        Outcome {
            suspension: if may_run { Suspension::Pending(why.to_owned()) } else { Suspension::Settled },
            ..Outcome::default()
        }
    }

    /// The outcome for an object that the member will not show.
    fn unreadable(&self, subject: &Subject, miss: Miss, version: &str) -> Result<Outcome, Halt> {
        let message = miss.into_message()?;
        self.polls.set(true);
        let mut outcome =
            Outcome { obstacle: Some(NotAppliedReason::ApplyFailed), ..self.unseen(subject.memory, &message) };
        outcome.entry.message = Some(message);
        finish(&mut outcome, subject.identity, version, subject.memory);
        Ok(outcome)
    }

    /// The object if it exists, and why it is not watched if it is not. None if that is not known yet.
    pub(super) async fn look(
        &self,
        subject: &mut Subject<'_>,
    ) -> Result<Option<(Option<Object>, Option<String>)>, Miss> {
        let (object, unwatched) = match subject.informer.observe(&subject.identity.key, self.session.incarnation) {
            CacheRead::Known(object) if !subject.memory.unsure => (object, None),
            CacheRead::Pending => return Ok(None),
            CacheRead::Unsynced if !self.fresh => return Ok(None),
            CacheRead::Failing(why) => match self.fetch(subject).await {
                // The watch's refusal names all the rights that are missing.
                Err(Miss::Refused(_)) => return Err(Miss::Refused(why)),
                object => (object?, Some(why)),
            },
            CacheRead::Known(_) | CacheRead::Unsynced => (self.fetch(subject).await?, None),
        };
        Ok(Some((object.filter(|object| subject.memory.deleted.as_deref() != Some(object.uid())), unwatched)))
    }

    pub(super) fn tenure(&self, subject: &Subject, object: &Metadata) -> Tenure {
        match self.recorded_tenure(subject, object) {
            Tenure::Foreign if self.policy.marks.belongs_to_hub(object) => Tenure::Ours { marked: false },
            Tenure::Foreign if self.may_take_back(subject.identity, object) => Tenure::Retained,
            Tenure::Foreign if self.policy.protects_data && is_created_by_kubernetes(subject.identity) => {
                Tenure::CreatedByKubernetes
            }
            tenure => tenure,
        }
    }

    /// What Works can share, any Work of the same tenant may take back. Anything else is for the Work that left it.
    fn may_take_back(&self, identity: &Identity, object: &Metadata) -> bool {
        let marks = &self.policy.marks;
        let work = marks.retained_from(&identity.kind, object).and_then(|owner| marks.work(&owner));
        work.is_some_and(|work| {
            work == self.persona.key || self.is_shareable(identity) && work.namespace() == self.persona.key.namespace()
        })
    }

    /// Whether several Works may list the object if they agree on it.
    fn is_shareable(&self, identity: &Identity) -> bool {
        self.policy.protects_data && is_container(&identity.kind)
    }

    fn recorded_tenure(&self, subject: &Subject, object: &Metadata) -> Tenure {
        let (marks, hub_cache) = (&self.policy.marks, &self.site.runtime.hub_cache);
        match marks.true_owner(&subject.identity.kind, object) {
            Some(owner) if *owner == *self.persona.owner => Tenure::Ours { marked: true },
            Some(owner) => match marks.work(&owner) {
                Some(work) if hub_cache.is_synced_in(work.namespace()) && hub_cache.work(&work).is_none() => {
                    Tenure::Foreign
                }
                Some(work) => Tenure::Taken(format!("the Work {work}")),
                None => Tenure::Taken(format!("the Work {owner:?} of another hub")),
            },
            None if subject.memory.uid.as_deref() == Some(object.uid()) => Tenure::Ours { marked: false },
            None => {
                let mut others = self
                    .site
                    .member_cache
                    .listers(subject.identity)
                    .into_iter()
                    .filter(|work| work.meta.key != self.persona.key);
                let has_recorded = |status: &Packed| {
                    !object.uid().is_empty() && status.contains(&format!("\"uid\":\"{}\"", object.uid()))
                };
                let owner = others.find(|work| work.meta.status.as_ref().is_some_and(has_recorded));
                owner.map_or(Tenure::Foreign, |work| Tenure::Taken(format!("the Work {}", work.meta.key)))
            }
        }
    }

    /// Returns the outcome and, if that holds until the object changes, what it is based on.
    pub(super) async fn tend(
        &self,
        subject: &mut Subject<'_>,
        mut object: Option<Object>,
        desired: Option<&Desired>,
    ) -> Result<Option<(Outcome, Option<u64>)>, Miss> {
        let (mut just_applied, mut baseless_conflicts) = (false, 0);
        for _ in 0..MOST_STEPS {
            let tenure = object.as_ref().map(|object| self.tenure(subject, &object.metadata));
            subject.memory.was_marked_at_first.get_or_insert(tenure == Some(Tenure::Ours { marked: true }));
            self.note_tenure(subject, object.as_ref().zip(tenure.as_ref()));
            let may_adopt = desired.is_some_and(|desired| desired.options.on_conflict != OnConflict::Refuse);
            let needs_body = match tenure {
                Some(Tenure::Taken(_)) => desired.is_some() && self.is_shareable(subject.identity),
                Some(Tenure::Foreign) => may_adopt,
                _ => true,
            };
            let live = match object.as_ref().filter(|_| needs_body).map(|object| &object.body) {
                Some(Some(body)) => {
                    Some(body.decode().map_err(|_| Miss::Refused("the object is nested more than 127 deep".into()))?)
                }
                // It is held as metadata, and no later event may come.
                Some(None) => {
                    object = self.fetch(subject).await?;
                    continue;
                }
                None => None,
            };
            let option = match (desired, &live) {
                (Some(desired), _) => desired.options.on_suspend,
                (None, live) => live.as_ref().and_then(|live| OnSuspend::read(&live.object).ok()).unwrap_or_default(),
            };
            let suspender = self.policy.suspender(&subject.identity.kind, option);
            let mut plan = self.plan(subject, desired, found(tenure.as_ref(), live.as_ref()), &suspender)?;
            if let (true, SyncStatus::Drifted(diffs)) = (std::mem::take(&mut just_applied), &plan.sync_status) {
                subject.memory.trouble_mut().accepted.extend_from_slice(diffs);
                continue;
            }
            self.note_standing(subject, desired, &plan);

            let (step, contested) = self.next_step(
                subject.memory,
                &mut plan,
                live.as_ref().is_some_and(|live| suspender.is_marked(&live.object)),
            );
            let Some((step, is_repair)) = step else {
                let basis = self.basis(object.as_ref());
                let in_conflict = matches!(tenure, Some(Tenure::Taken(_))) && plan.sync_status != SyncStatus::Shared;
                let settled = plan.steps.is_empty() && !in_conflict;
                let object = object.as_ref().map(|object| &object.metadata).zip(tenure);
                let tended = Tended { plan, desired, suspender: &suspender, object, live: live.as_ref(), contested };
                let outcome = self.describe(subject, tended).await?;
                return Ok(outcome.map(|outcome| {
                    let lasts = settled && !matches!(outcome.suspension, Suspension::Pending(_));
                    (outcome, lasts.then_some(basis))
                }));
            };
            self.check_current().await?;
            match self.take(subject, &step, desired, live.as_ref(), &suspender, plan.stops).await {
                Ok(written) => {
                    subject.memory.clear(failure_of(&step));
                    if is_repair {
                        subject.memory.trouble_mut().fight.note_repair();
                    }
                    if step == Step::Create {
                        subject.memory.created.get_or_insert_with(Instant::now);
                    }
                    just_applied = matches!(step, Step::Create | Step::Update | Step::Adopt);
                    object = written;
                }
                Err(Miss::Stale) => {
                    if let Some(message) = self.look_again(subject, &mut object, &mut baseless_conflicts).await? {
                        failure_of(&step)(subject.memory.trouble_mut()).note(message);
                    }
                }
                Err(Miss::Refused(message)) => {
                    tracing::debug!(kind = %subject.identity.kind, object = ?subject.identity.key.as_str(), error = message, "a write failed");
                    failure_of(&step)(subject.memory.trouble_mut()).note(message);
                }
                Err(halt) => return Err(halt),
            }
        }
        Err(Halt::Later.into())
    }

    fn plan(
        &self,
        subject: &Subject,
        desired: Option<&Desired>,
        found: Found,
        suspender: &Suspender,
    ) -> Result<Plan, Miss> {
        let delivered = subject.memory.delivered.as_ref().zip(desired);
        let situation = Situation {
            policy: self.policy,
            desired,
            found,
            suspender,
            suspended: self.suspended,
            paused: self.source.spec.paused,
            delivered: delivered.is_some_and(|(delivery, desired)| {
                delivery.is_of(&self.edition(subject, desired), self.session.cluster_id.as_deref())
            }),
            accepted: subject.memory.trouble().map_or(&[], |trouble| &trouble.accepted),
        };
        plan(&situation).map_err(|panic| self.rule_panicked(&panic))
    }

    /// Names the manifest in the status. A Secret's hash would let whoever reads the Work test guesses of its values.
    fn edition(&self, subject: &Subject, desired: &Desired) -> String {
        match subject.identity.kind.is_secret() {
            true => format!("generation-{}", self.source.meta.generation),
            false => desired.hash.clone(),
        }
    }

    fn note_tenure(&self, subject: &mut Subject, object: Option<(&Object, &Tenure)>) {
        let memory = &mut *subject.memory;
        let mut unmarked = self.persona.unmarked.borrow_mut();
        unmarked.retain(|uid| memory.uid.as_deref().map(fingerprint) != Some(*uid));
        match object {
            Some((object, Tenure::Ours { marked })) => {
                unmarked.extend((!marked).then(|| fingerprint(object.uid())));
                memory.uid = Some(object.uid().into());
            }
            // A stranger of the same name does not undo that ours has run.
            Some(_) if subject.identity.kind.runs_once() => memory.uid = None,
            Some(_) => (memory.uid, memory.delivered) = (None, None),
            // A Job's entry goes on saying which one it was.
            None if subject.identity.kind.runs_once() && memory.delivered.is_some() => {}
            None => memory.uid = None,
        }
    }

    fn note_standing(&self, subject: &mut Subject, desired: Option<&Desired>, plan: &Plan) {
        let Some(desired) = desired else { return };
        let edition = self.edition(subject, desired);
        let memory = &mut *subject.memory;
        if matches!(plan.sync_status, SyncStatus::InSync | SyncStatus::Drifted(_)) {
            memory.delivered = Some(Delivery::new(&edition, self.session.cluster_id.as_deref()));
        }
        if !plan.steps.iter().any(|step| matches!(step, Step::Create | Step::Update | Step::Adopt)) {
            memory.clear(|trouble| &mut trouble.delivery);
        }
        memory.delivery_is_stored =
            subject.identity.kind.runs_once() || self.source.spec.paused || desired.options.on_drift == OnDrift::Report;
    }

    /// Takes the first step out of the plan that is not backed off, and says whether it undoes another writer's change.
    /// Also says whether such a repair is being held back.
    fn next_step(&self, memory: &mut Memory, plan: &mut Plan, marked_suspended: bool) -> (Option<(Step, bool)>, bool) {
        let mut contested = false;
        for (at, step) in plan.steps.iter().enumerate() {
            let is_repair = match step {
                Step::Create | Step::Update => matches!(plan.sync_status, SyncStatus::Drifted(_) | SyncStatus::Deleted),
                Step::Suspend(_) => marked_suspended,
                _ => false,
            };
            let (failed, fought) = match memory.trouble().is_some().then(|| memory.trouble_mut()) {
                Some(trouble) => {
                    (failure_of(step)(trouble).retry.pending(), trouble.fight.held_until().filter(|_| is_repair))
                }
                None => (None, None),
            };
            match failed.max(fought) {
                Some(until) => self.wake_at(until),
                None => return (Some((plan.steps.remove(at), is_repair)), contested),
            }
            contested |= fought.is_some();
        }
        (None, contested)
    }
}

fn found<'a>(tenure: Option<&Tenure>, live: Option<&'a Live>) -> Found<'a> {
    match (tenure, live) {
        (None, _) => Found::Absent,
        (Some(Tenure::Ours { marked }), Some(live)) => Found::Ours { live, marked: *marked },
        (Some(Tenure::Retained), Some(live)) => Found::Retained(live),
        (Some(Tenure::CreatedByKubernetes), Some(live)) => Found::CreatedByKubernetes(live),
        (Some(Tenure::Foreign), live) => Found::Foreign(live),
        (Some(_), live) => Found::Taken(live),
    }
}

fn failure_of(step: &Step) -> fn(&mut Trouble) -> &mut Failure {
    match step {
        Step::Create | Step::Update | Step::Adopt => |trouble| &mut trouble.delivery,
        Step::Suspend(_) | Step::Resume(_) | Step::HandBack => |trouble| &mut trouble.suspension,
    }
}

/// An object that is not watched can change unseen, so nothing is claimed of its health.
fn blind(outcome: &mut Outcome, why: String) {
    outcome.entry.status = None;
    if outcome.entry.health == Health::Suspended || matches!(outcome.suspension, Suspension::Pending(_)) {
        outcome.suspension = Suspension::Pending(why.clone());
    }
    if outcome.obstacle.is_none() {
        (outcome.entry.health, outcome.entry.message) = (Health::Unknown, Some(why));
    }
}

/// Names the object in its entry, and adds what must be remembered.
pub(super) fn finish(outcome: &mut Outcome, identity: &Identity, version: &str, memory: &Memory) {
    let (blank, entry) = (blank_entry(identity, version), &mut outcome.entry);
    (entry.api_version, entry.kind, entry.namespace, entry.name) =
        (blank.api_version, blank.kind, blank.namespace, blank.name);
    memory.store_in(entry);
}
