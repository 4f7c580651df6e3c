//! One pass of the actor: the writes that a survey calls for, or else the status.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    Annotations, SetHub, Settings, WorkRef, custom_rules,
    facts::{MemberFacts, SetFacts, WorkFacts, work_name},
    memory::Memory,
    report::{
        Refusals, {self},
    },
    survey::{Failure, Scene, Step, Survey},
};
use crate::{
    api::{WorkSetStatus, WorkSpec, WorkStatus, WorkTemplate, annotations},
    context::RuntimeContext,
    hub_api::{HubError, OrphanRequest, Published, SetListing, StatusWriter, WorkSource},
    object::identity::{Identity, Key, fingerprint},
    rules::status::trim,
    runtime::{Retry, error_chain},
};

const WRITES_AT_ONCE: usize = 8;
/// A watch that is cut may never show a write, as when the Work has been deleted again by the time it lists.
const WATCH_PATIENCE: Duration = Duration::from_secs(10);
/// Sets share the hub's thread, so each rests this many times as long as it has computed.
const REST_FACTOR: u32 = 4;
const UNDONE: &str = "something on the hub, such as a mutating webhook, keeps changing it";

/// A write that the hub's watch has yet to show. Planning without it could start one member too many.
enum Unseen {
    Written(Key, u64),
    Deleted(Key, String),
}

/// The tries at one step. They are backed off until the step is no longer needed, even if the hub accepts them.
#[derive(Default)]
struct Attempts {
    step: u64,
    retry: Retry,
    accepted_before: bool,
    refusal: Option<String>,
}

pub(super) struct Progress<H> {
    runtime: Arc<RuntimeContext>,
    hub: Rc<H>,
    writer: StatusWriter,
    memory: Memory,
    /// Whether `memory` has been read from the status since we began to lead.
    recalled: bool,
    retry: Retry,
    /// By member.
    attempts: HashMap<String, Attempts>,
    unseen: Vec<Unseen>,
    unseen_until: Instant,
    rest_until: Instant,
    /// The revision at which we added the finalizer.
    held_at: u64,
    released: bool,
}

impl<H: SetHub> Progress<H> {
    pub fn new(runtime: Arc<RuntimeContext>, hub: Rc<H>) -> Self {
        Self {
            runtime,
            hub,
            writer: StatusWriter::default(),
            memory: Memory::default(),
            recalled: false,
            retry: Retry::default(),
            attempts: HashMap::new(),
            unseen: Vec::new(),
            unseen_until: Instant::now(),
            rest_until: Instant::now(),
            held_at: 0,
            released: false,
        }
    }

    /// Returns when to run again if nothing changes.
    pub async fn run(&mut self, set: &SetFacts) -> Option<Instant> {
        let (meta, namespace) = (&set.meta, set.meta.key.namespace());
        let is_ours =
            self.runtime.hub_cache.is_synced_in(namespace) && self.runtime.leadership.fence(namespace).is_open();
        self.recalled &= is_ours;
        if !is_ours || set.loading || self.released || meta.deleting && !meta.has_finalizer {
            return None;
        }
        if let Some(later) = self.reason_to_wait() {
            return Some(later);
        }
        match self.reconcile(set).await {
            Ok(next) => {
                self.retry.reset();
                next
            }
            Err(error) => {
                if !error.is_overtaken() {
                    tracing::warn!(error = error_chain(&error), "cannot update the WorkSet");
                }
                Some(self.retry.failed())
            }
        }
    }

    fn reason_to_wait(&mut self) -> Option<Instant> {
        let (hub_cache, now) = (&self.runtime.hub_cache, Instant::now());
        self.unseen.retain(|unseen| match unseen {
            _ if now >= self.unseen_until => false,
            Unseen::Written(key, revision) => hub_cache.work(key).is_none_or(|work| work.meta.revision < *revision),
            Unseen::Deleted(key, uid) => {
                hub_cache.work(key).is_some_and(|work| *work.meta.uid == **uid && !work.meta.deleting)
            }
        });
        if self.unseen.is_empty() {
            Some(self.rest_until).filter(|until| *until > now)
        } else {
            Some(self.unseen_until)
        }
    }

    async fn reconcile(&mut self, set: &SetFacts) -> Result<Option<Instant>, HubError> {
        let meta = &set.meta;
        // Another leader may have acted on edits that our watches have yet to bring. Each of them will wake us.
        let may_be_behind = !self.recalled && meta.has_finalizer && self.runtime.leadership.is_shared();
        if may_be_behind && !self.hub.is_current(meta).await? {
            return Ok(None);
        }
        if !meta.has_finalizer && meta.revision >= self.held_at {
            self.held_at = self.hub.hold(meta).await?;
        }

        if meta.deleting && meta.orphan_request == OrphanRequest::Finalizer {
            self.hub.store_orphan_request(meta).await?;
            // The hub's watch brings the annotation, and wakes the actor.
            return Ok(Some(Instant::now() + WATCH_PATIENCE));
        }

        if !std::mem::replace(&mut self.recalled, true) {
            self.memory = Memory::recall(self.writer.stored(meta));
        }

        let surveyed = Instant::now();
        let (members, works) = (self.members(meta.key.namespace()), self.works(&meta.key));
        let is_taken = |member: &str| self.runtime.hub_cache.work(&work_key(set, member)).is_some();
        let survey = Survey::new(Scene { set, members: &members, works: &works }, &self.memory, is_taken);
        self.memory.note_survey(&survey);
        let steps = self.due(set, survey.steps());
        let surveying = surveyed.elapsed();

        if meta.deleting {
            let deletes = steps.iter().any(|step| step.delete);
            let is_over = works.is_empty() && !self.hub.has_works(&meta.key).await?;
            if is_over || deletes && self.hub.is_torn_down(&meta.key).await? {
                self.hub.release(meta).await?;
                self.released = true;
                return Ok(None);
            }
        }
        let gave_way = self.take_steps(set, &works, steps).await;
        if !self.unseen.is_empty() {
            // The status would be out of date at once.
            return Ok(Some(Instant::now()));
        }

        let began = Instant::now();
        let status = self.status(&survey);
        self.memory.note_status(&status);
        self.rest_until = Instant::now() + (surveying + began.elapsed()) * REST_FACTOR;
        let deferred = self.publish(set, status).await?;
        Ok(self
            .attempts
            .values()
            .map(|attempts| attempts.retry.pending().unwrap_or_else(Instant::now))
            .chain(deferred)
            .chain(self.memory.next_retry(surveyed))
            .chain(gave_way.then(Instant::now))
            .min())
    }

    fn members(&self, namespace: &str) -> BTreeMap<String, MemberFacts> {
        let members = self.runtime.hub_cache.members_in(namespace);
        members.iter().map(|member| (member.meta.key.name().to_owned(), MemberFacts::of(member))).collect()
    }

    fn works(&self, set: &Key) -> BTreeMap<String, WorkFacts> {
        let works = self.hub.works_of(set).into_iter();
        let describe = |(work, notes): (Arc<WorkSource>, _)| {
            let facts = WorkFacts::of(&work, notes);
            let awaits_other_set = facts.deleting && self.awaits_other_set(&work, facts.status.as_ref());
            (work.member.name().to_owned(), WorkFacts { awaits_other_set, ..facts })
        };
        works.map(describe).collect()
    }

    fn awaits_other_set(&self, work: &WorkSource, status: Option<&WorkStatus>) -> bool {
        let hub_cache = &self.runtime.hub_cache;
        let Some(member) = hub_cache.member_cache(&work.member).and_then(|member_cache| member_cache.member()) else {
            return false;
        };
        let templates = hub_cache.set_templates(work.member.namespace());
        status.iter().flat_map(|status| &status.manifests).map(Identity::of_entry).any(|object| {
            templates.iter().any(|(_, template)| template.lists(&object, &member, &work.meta.key) == SetListing::Yes)
        })
    }

    /// Those of `steps` that are not being backed off.
    fn due(&mut self, set: &SetFacts, mut steps: Vec<Step>) -> Vec<Step> {
        let mut earlier = std::mem::take(&mut self.attempts);
        steps.retain(|step| {
            let identity = fingerprint((step, set.meta.generation));
            let attempts = earlier.remove(&step.member).filter(|attempts| attempts.step == identity);
            let attempts = attempts.unwrap_or_else(|| Attempts { step: identity, ..Attempts::default() });
            self.attempts.entry(step.member.clone()).or_insert(attempts).retry.pending().is_none()
        });
        steps
    }

    /// Returns whether a member was refused in its turn, which leaves its place to another.
    async fn take_steps(&mut self, set: &SetFacts, works: &BTreeMap<String, WorkFacts>, steps: Vec<Step>) -> bool {
        let this = &*self;
        let takes = stream::iter(&steps)
            .map(|step| async move { (this.take_step(set, works.get(&step.member), step).await, step) });
        let outcomes: Vec<_> = takes.buffer_unordered(WRITES_AT_ONCE).collect().await;
        let mut gave_way = false;
        for (outcome, step) in outcomes {
            let member = &step.member;
            // A hub that is merely failing must not change the order of a rollout.
            let is_final = outcome.as_ref().err().is_none_or(|error| error.is_final() && !error.is_overtaken());
            let attempts = self.attempts.entry(member.clone()).or_default();
            attempts.retry.failed();
            match outcome {
                Ok(unseen) => {
                    attempts.refusal =
                        std::mem::replace(&mut attempts.accepted_before, true).then(|| UNDONE.to_owned());
                    self.unseen.push(unseen);
                }
                Err(error) if error.is_overtaken() => {}
                Err(error) => {
                    tracing::warn!(member, error = error.to_string(), "cannot write a Work of the WorkSet");
                    attempts.refusal = Some(error.to_string());
                }
            }
            if step.deliver.is_some() || step.delete {
                let refusal = attempts.refusal.clone().filter(|_| is_final);
                gave_way |= refusal.is_some();
                self.memory.note_turn(member, refusal);
            }
        }
        self.unseen_until = Instant::now() + WATCH_PATIENCE;
        gave_way
    }

    /// May take only the first part of the step. The next pass then plans the rest.
    async fn take_step(&self, set: &SetFacts, work: Option<&WorkFacts>, step: &Step) -> Result<Unseen, HubError> {
        let (hub, key, suspend_key) = (&self.hub, work_key(set, &step.member), &*self.runtime.policy.suspend_key);
        let hand_edits = work.map(|work| work.notes.hand_edits).unwrap_or_default();
        let settings = Settings::new(&set.blueprint.spec.template, hand_edits);
        let spec = |overrides: &[usize]| {
            let Settings { paused: delivery_paused, on_delete, .. } = settings;
            WorkSpec::new(
                &step.member,
                WorkTemplate { delivery_paused, on_delete, ..set.blueprint.template(overrides) },
            )
        };
        let mut first = first_annotations(step, suspend_key);
        if work.is_none() || step.list_settings {
            first.insert(annotations::SET_BY_WORK_SET, Some(settings.set_by_work_set));
        }
        let Some(work) = work else {
            let spec = spec(step.deliver.as_deref().unwrap_or_default());
            return Ok(Unseen::Written(key, hub.create_work(&set.meta.key, spec, &first).await?));
        };
        let work = WorkRef { key: &key, uid: &work.uid, revision: work.revision };
        if !first.is_empty() {
            // This changes the revision that the other writes depend on.
            let revision = hub.annotate_work(work, &first).await?;
            return Ok(Unseen::Written(key, revision));
        }

        let delivered = match &step.deliver {
            Some(overrides) => match hub.write_spec(work, spec(overrides), settings.set_by_work_set).await {
                Err(error) if error.is_overtaken() => return Err(error),
                // A spec that the hub refuses must not hold up the rest.
                outcome => Some(outcome),
            },
            None => None,
        };
        let mut revision = None;
        if step.settings && !matches!(delivered, Some(Ok(_))) {
            revision = Some(hub.write_settings(work, &settings).await?);
        }
        // Resuming comes after the spec, so that no Pod of an old spec starts.
        if step.suspend == Some(false) {
            revision = Some(hub.annotate_work(work, &[(suspend_key, None)].into()).await?);
        }
        if step.delete && revision.is_none() {
            hub.delete_work(work).await?;
            return Ok(Unseen::Deleted(key.clone(), work.uid.to_owned()));
        }
        Ok(Unseen::Written(key, revision.max(delivered.transpose()?).unwrap_or(0)))
    }

    fn status(&self, survey: &Survey<'_>) -> WorkSetStatus {
        let refusals: Refusals = self
            .attempts
            .iter()
            .filter_map(|(member, attempts)| Some((member.clone(), attempts.refusal.clone()?)))
            .chain(self.memory.refusals())
            .collect();
        let mut status = report::status(survey, &refusals, custom_rules(&self.runtime));
        report::shed(&mut status, trim::room(self.runtime.settings.status_budget, survey.set.meta.size_without_status));
        status
    }

    /// Returns when to come back, if it is too soon to write.
    async fn publish(&mut self, set: &SetFacts, status: WorkSetStatus) -> Result<Option<Instant>, HubError> {
        let (hub, runtime, meta) = (&self.hub, &self.runtime, &set.meta);
        let stored = self.writer.stored::<WorkSetStatus>(meta);
        let write = async |status: &WorkSetStatus| hub.write_status(meta, status).await;
        match runtime.publisher(&mut self.writer).publish(status, stored.as_ref(), meta, write).await? {
            Published::Deferred(until) => return Ok(Some(until)),
            Published::Unchanged => {}
            Published::Written(written) => {
                if let Some(event) = report::warning(stored.as_ref(), &written) {
                    tracing::info!(reason = event.reason, detail = event.message, "the WorkSet needs attention");
                    hub.announce(meta, &event).await.ok();
                }
            }
        }
        Ok(None)
    }
}

fn work_key(set: &SetFacts, member: &str) -> Key {
    Key::new(set.meta.key.namespace(), &work_name(set.meta.key.name(), member))
}

/// The annotations that a Work must have before its spec changes or it is deleted.
fn first_annotations<'a>(step: &'a Step, suspend_key: &'a str) -> Annotations<'a> {
    let mut first = Annotations::new();
    if step.suspend == Some(true) {
        first.insert(suspend_key, Some("true"));
    }
    if let Some(abandon) = step.abandon {
        first.insert(annotations::ABANDON, abandon.then_some("true"));
    }
    if step.orphan {
        first.insert(annotations::ON_DELETE, Some("Orphan"));
    }
    if let Some(failure) = &step.failure {
        let digest = match failure {
            Failure::Store(digest) => Some(digest.as_str()),
            Failure::Forget => None,
        };
        first.insert(annotations::FAILED_SPEC, digest);
    }
    first
}
