//! One pass over a Work: record intent, tend each object, remove what is left over, and report.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Persona,
    intent::Intent,
    inventory::Inventory,
    prune::{
        PodLists, PruneInput, {self},
    },
    report::{Answer, Reporter},
};
use crate::{
    api::{WorkStatus, conditions::UNRECORDED_OBJECTS},
    client::{ConnectionState, Session},
    context::MemberContext,
    hub_api::{HubError, OrphanRequest, SuspendRequest, WorkSource},
    informer::{CacheRead, Claimant, Registration},
    object::identity::fingerprint,
    rules::{
        order::rank,
        policy::Policy,
        status::{
            events::EventRecord,
            summary::{NAMED_IN_A_MESSAGE, Outcome, StatusInput, summarize, unknown_annotation},
        },
    },
    runtime::{Retry, error_chain},
};

const DISCOVERY_PATIENCE: Duration = Duration::from_secs(5);

/// Why a pass ends early.
#[derive(Debug)]
pub(super) enum Halt {
    /// The Work has changed, and the actor has been woken for that.
    Superseded,
    /// The stored status that was recalled may have been older than another leader's last one.
    RecallAgain,
    /// The member does not answer, or keeps changing under our hands. Nothing is reported, and it is tried again.
    Later,
    Hub(HubError),
}

impl From<HubError> for Halt {
    fn from(error: HubError) -> Self {
        Self::Hub(error)
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Urgency {
    Routine,
    /// The stored status does not answer what the Work asks now.
    Fresh,
}

/// What carries over from one pass to the next.
#[derive(Default)]
pub(super) struct Progress {
    inventory: Inventory,
    intent: Intent,
    reporter: Reporter,
    recalled: bool,
    /// The last valid value of the suspend annotation.
    suspended: Option<bool>,
    released: bool,
    /// False for a Work that may come from a backup, until the member has been searched for its objects of every kind.
    knows_its_kinds: bool,
    /// Pod watches, held only while a workload is stopping.
    pod_watches: Vec<Registration>,
    /// Held only while a dropped object waits for Pods.
    pod_lists: PodLists,
    retry: Retry,
}

/// What all the steps of one pass share.
pub(super) struct Pass<'a> {
    pub persona: &'a Persona,
    pub site: &'a MemberContext,
    pub policy: &'a Policy,
    pub claimant: &'a Rc<Claimant>,
    pub source: &'a WorkSource,
    pub session: &'a Session,
    pub suspended: bool,
    /// A fresh change does not wait for a list: it asks the member about each object.
    pub fresh: bool,
    pub pod_watches: RefCell<Vec<Registration>>,
    next: &'a Cell<Option<Instant>>,
    /// Something is being waited for that no event may announce.
    pub polls: Cell<bool>,
}

fn earliest(next: &Cell<Option<Instant>>, at: Instant) {
    next.set(Some(next.get().map_or(at, |next| next.min(at))));
}

impl Pass<'_> {
    pub fn wake_at(&self, at: Instant) {
        earliest(self.next, at);
    }

    /// Checked before each write, so that a long pass does not go on applying what is no longer asked for.
    pub async fn check_current(&self) -> Result<(), Halt> {
        if let Some(first_seen) = self.persona.may_be_behind.get() {
            let latest = self.site.member_cache.work(&self.persona.key).ok_or(Halt::Superseded)?;
            if !self.site.hub.is_current(&latest).await? {
                return Err(Halt::Later);
            }
            self.persona.may_be_behind.set(None);
            // A hub that reruns Jobs stores no deliveries.
            if latest.meta.revision != first_seen && !self.policy.dialect.reruns() {
                return Err(Halt::RecallAgain);
            }
        }
        let current = self.site.member_cache.work(&self.persona.key).is_some_and(|now| now.asks_the_same(self.source));
        if current { Ok(()) } else { Err(Halt::Superseded) }
    }
}

impl Progress {
    /// Makes the claims, which come before the wait for a turn. Nothing large is built until then. None if there is
    /// nothing to run.
    pub fn get_ready(&mut self, persona: &Persona, claimant: &Rc<Claimant>) -> Option<Urgency> {
        let source = self.source(persona)?;
        self.prepare(&source, &persona.site.connection_state(), persona, claimant);
        Some(if self.is_fresh(&source) { Urgency::Fresh } else { Urgency::Routine })
    }

    fn source(&self, persona: &Persona) -> Option<Arc<WorkSource>> {
        let is_ours = |source: &Arc<WorkSource>| fingerprint(&source.meta.uid) == persona.uid;
        let source = persona.site.member_cache.work(&persona.key).filter(is_ours).filter(|_| !self.released);
        if source.is_none() {
            persona.unclaimed.take();
        }
        source.filter(|source| !source.loading || source.meta.abandoned)
    }

    fn is_fresh(&self, source: &WorkSource) -> bool {
        source.meta.deleting
            || self.reporter.answered.is_none_or(|Answer { generation, suspended }| {
                generation != source.meta.generation || self.suspended.is_some_and(|wanted| wanted != suspended)
            })
    }

    fn prepare(
        &mut self,
        source: &WorkSource,
        connection_state: &ConnectionState,
        persona: &Persona,
        claimant: &Rc<Claimant>,
    ) {
        if !std::mem::replace(&mut self.recalled, true)
            && let Some(stored) = persona.site.hub.stored_status(source)
        {
            self.inventory.recall(&stored.manifests);
            self.reporter.answered = Some(Answer::of(&stored));
            self.knows_its_kinds = stored.manifests.iter().any(|entry| entry.uid.is_some());
        }
        self.suspended = source.suspend.wish().or(self.suspended);
        self.intent.catch_up(source);
        self.reporter.writer.catch_up(&source.meta);
        if connection_state.session().is_some() || connection_state.outage().is_some_and(|outage| outage.lasting) {
            self.inventory.update(
                source,
                &self.intent.recorded(source).kinds,
                connection_state.session(),
                &persona.site,
                claimant,
            );
        }
        if connection_state.session().is_some() {
            persona.unclaimed.take();
        }
    }

    /// Returns when to run again if nothing wakes the actor before.
    pub async fn run(&mut self, persona: &Persona, claimant: &Rc<Claimant>) -> Option<Instant> {
        let (site, began, next) = (&*persona.site, Instant::now(), Cell::new(None));
        let source = self.source(persona)?;
        let outcome = self.reconcile(&source, persona, claimant, &next).await;
        site.runtime.metrics.pass_latency.observe(began.elapsed().as_secs_f64());
        match outcome {
            Ok(false) => self.retry.reset(),
            Err(Halt::Superseded) => {}
            Err(Halt::RecallAgain) => {
                // Only a delivery cannot be learnt from the member, once its object is gone.
                let stored = site.hub.stored_status(&*site.member_cache.work(&persona.key)?).unwrap_or_default();
                self.inventory.recall(stored.manifests.iter().filter(|entry| entry.delivered.is_some()));
                claimant.trigger.fire();
            }
            Ok(true) | Err(_) => {
                if let Err(Halt::Hub(error)) = &outcome
                    && !error.is_overtaken()
                {
                    tracing::warn!(error = error_chain(error), "cannot update the Work on the hub");
                }
                earliest(&next, self.retry.pending().unwrap_or_else(|| self.retry.failed()));
            }
        }
        next.get()
    }

    /// Returns whether something is being waited for that needs polling.
    async fn reconcile(
        &mut self,
        source: &WorkSource,
        persona: &Persona,
        claimant: &Rc<Claimant>,
        next: &Cell<Option<Instant>>,
    ) -> Result<bool, Halt> {
        let site = &*persona.site;
        let mut connection_state = site.connection_state();
        self.prepare(source, &connection_state, persona, claimant);
        if self.let_go(source, site).await? {
            return Ok(false);
        }
        if source.meta.deleting && source.meta.orphan_request == OrphanRequest::Finalizer {
            site.hub.store_orphan_request(source).await?;
            // The hub's watch brings the annotation, and wakes the actor.
            return Ok(true);
        }
        if connection_state.session().is_some() && self.inventory.lacks_kinds() && self.is_fresh(source) {
            // The kind may be newer than our catalog.
            let (asked, mut discovered) = (Instant::now(), site.informer_context.requests.discovered.subscribe());
            site.informer_context.requests.rediscover();
            tokio::time::timeout(DISCOVERY_PATIENCE, discovered.wait_for(|began| *began >= asked)).await.ok();
            connection_state = site.connection_state();
            self.prepare(source, &connection_state, persona, claimant);
        }
        let (status, polls) = match &connection_state {
            ConnectionState::Up(session) => {
                let Some(suspended) =
                    self.suspended.or_else(|| self.member_shows_suspension(persona, claimant, session))
                else {
                    return Ok(false);
                };
                let (policy, fresh, pod_watches) = (&*site.runtime.policy, self.is_fresh(source), RefCell::default());
                let polls = Cell::new(false);
                let pass = Pass {
                    persona,
                    site,
                    policy,
                    claimant,
                    source,
                    session,
                    suspended,
                    fresh,
                    pod_watches,
                    next,
                    polls,
                };
                let status = self.deliver(&pass).await?;
                self.pod_watches = pass.pod_watches.take();
                (status, pass.polls.get())
            }
            ConnectionState::Down(outage) if outage.lasting => {
                let suspended = self.suspended.or(self.reporter.answered.map(|answer| answer.suspended));
                let circumstances = self.circumstances(source, suspended.unwrap_or_default(), site);
                (Some(self.reporter.unknown_status(&self.inventory, &circumstances, outage, source, site)), false)
            }
            _ => (None, false),
        };
        if let Some(status) = status
            && let Some(until) = self.reporter.report(status, source, site).await?
        {
            earliest(next, until);
        }
        // A deletion that waits must notice if the hub namespace is deleted around it.
        Ok(polls || source.meta.deleting && !self.released)
    }

    /// Returns true if the member is to be left alone, having released the Work if it was held.
    async fn let_go(&mut self, source: &WorkSource, site: &MemberContext) -> Result<bool, Halt> {
        let member = site.member();
        let member_abandoned = member.as_ref().is_some_and(|member| member.meta.abandoned);
        let held = self.intent.is_held(source);
        let let_go = match source.meta.deleting {
            true => !held || source.meta.abandoned || member_abandoned || site.hub.is_torn_down(source).await?,
            false => member_abandoned && member.is_some_and(|member| member.meta.deleting),
        };
        if let_go && source.meta.has_finalizer {
            // Logged first, since the actor may be stopped by the hub's watch before the reply comes.
            tracing::info!("letting go of the Work without touching its member");
            site.hub.remove_finalizer(source).await?;
            self.released = source.meta.deleting;
        }
        Ok(let_go)
    }

    /// For an annotation that is neither true nor false. None until the informers can tell.
    fn member_shows_suspension(&self, persona: &Persona, claimant: &Claimant, session: &Session) -> Option<bool> {
        let mut suspended = false;
        for registration in self.inventory.kinds.iter().filter_map(|in_use| in_use.registration.as_ref().ok()) {
            match registration.informer.marked_for(claimant.owner, session.incarnation) {
                CacheRead::Known(objects) => {
                    let key = &persona.site.runtime.policy.suspend_key;
                    suspended |= objects.iter().any(|object| object.annotation(key).as_deref() == Some("true"));
                }
                CacheRead::Failing(_) => {}
                CacheRead::Pending | CacheRead::Unsynced => return None,
            }
        }
        Some(suspended)
    }

    fn circumstances(&self, source: &WorkSource, suspended: bool, site: &MemberContext) -> StatusInput {
        StatusInput {
            generation: source.meta.generation,
            suspended,
            bad_annotation: (source.suspend == SuspendRequest::Invalid)
                .then(|| site.runtime.policy.suspend_key.clone()),
            deleting: source.meta.deleting,
            paused: source.spec.paused,
            blocked: self.inventory.blocked.clone(),
            unknown_annotations: unknown_annotations(source, &site.runtime.policy.suspend_key),
            ..StatusInput::default()
        }
    }

    /// Returns no status if something is not known yet, or if the Work is gone.
    async fn deliver(&mut self, pass: &Pass<'_>) -> Result<Option<WorkStatus>, Halt> {
        let mut circumstances = self.circumstances(pass.source, pass.suspended, pass.site);
        let Some(forbidden) = self.intent.forbidden(pass, &mut self.inventory).await? else { return Ok(None) };
        let mut hub_refusal = None;
        if !circumstances.deleting {
            let Some(record) = self.intent.extended(pass, &mut self.inventory, &forbidden).await? else {
                return Ok(None);
            };
            match self.intent.store(pass, record).await {
                Err(error) if error.is_final() && !error.is_overtaken() => {
                    pass.polls.set(true);
                    hub_refusal = Some(format!("the hub refused the finalizer, so nothing is applied: {error}"));
                }
                recorded => recorded?,
            }
        }

        let listed = &mut self.inventory.listed;
        let mut order: Vec<usize> = (0..listed.len()).collect();
        order.sort_by_cached_key(|at| rank(&listed[*at].identity.kind));
        let mut outcomes: Vec<Option<Outcome>> = vec![None; listed.len()];
        for at in order {
            let veto = hub_refusal.as_ref().or(forbidden.get(&listed[at].identity.kind));
            outcomes[at] = pass.tend_listed(&mut listed[at], veto.map(String::as_str)).await?;
        }
        // Pruning follows applying, so it waits until each listed object has had its turn.
        let Some(outcomes) = outcomes.into_iter().collect::<Option<Vec<Outcome>>>() else { return Ok(None) };
        if let Some(why) = hub_refusal {
            circumstances.blocked = Some(("IntentNotRecorded", why));
            return Ok(Some(summarize(
                outcomes,
                self.reporter.blank_outcomes(&self.inventory, pass.source).1,
                &circumstances,
            )));
        }
        if self.is_restored(pass) && Box::pin(self.record_marked_kinds(pass)).await? {
            return Ok(None);
        }
        let input = PruneInput {
            outcomes: &outcomes,
            recorded: self.intent.recorded(pass.source),
            pod_lists: &mut self.pod_lists,
        };
        let Some(pruned) = Box::pin(pass.prune(&mut self.inventory, input)).await? else { return Ok(None) };

        if !circumstances.deleting {
            self.inventory.kinds.retain(|in_use| !pruned.finished_kinds.contains(&in_use.kind));
            let record = self.intent.shrunk(pass.source, &self.inventory, &forbidden, &pruned);
            self.intent.store(pass, record).await?;
        } else if pruned.leaving.is_empty() && pruned.unsearched.is_empty() {
            self.finish_deletion(pass, &pruned.unrecorded).await?;
            return Ok(None);
        }
        (circumstances.unsearched, circumstances.unrecorded) = (pruned.unsearched, pruned.unrecorded);
        Ok(Some(summarize(outcomes, pruned.leaving, &circumstances)))
    }

    /// A Work whose status has never named a UID, and that finds its objects on the member, comes from a backup or from Git.
    fn is_restored(&self, pass: &Pass<'_>) -> bool {
        pass.policy.protects_data
            && !self.knows_its_kinds
            && self.inventory.listed.iter().any(|listed| listed.memory.was_marked_at_first == Some(true))
    }

    /// Returns whether there were kinds to add to the record. The next pass then watches those too.
    async fn record_marked_kinds(&mut self, pass: &Pass<'_>) -> Result<bool, Halt> {
        let mut kinds = pass.scan_for_marked_kinds().await?;
        let mut record = self.intent.recorded(pass.source).clone();
        kinds.extend(record.kinds.iter().cloned());
        let is_wider = kinds.len() > record.kinds.len();
        if is_wider {
            record.kinds = kinds.into_iter().collect();
            self.intent.store(pass, record).await?;
            pass.wake_at(Instant::now());
        }
        self.knows_its_kinds = true;
        Ok(is_wider)
    }

    async fn finish_deletion(&mut self, pass: &Pass<'_>, unrecorded: &[Outcome]) -> Result<(), HubError> {
        if !unrecorded.is_empty() {
            // They may be another hub's, so the deletion does not wait for a decision about them.
            let objects = prune::names(unrecorded);
            tracing::warn!(objects, "leaving objects that have the Work's mark and are not in its record");
            let message =
                format!("the deleted Work had no record of these objects, so they stay on the member: {objects}");
            let event = EventRecord { warning: true, reason: UNRECORDED_OBJECTS.to_owned(), message };
            pass.site.hub.announce(pass.source, &event).await.ok();
        }
        tracing::info!("letting go of the Work, which has no objects left");
        pass.site.hub.remove_finalizer(pass.source).await?;
        self.released = true;
        Ok(())
    }
}

/// A line for each annotation, on the Work or on a manifest, that looks like Fleetcast's and is not.
fn unknown_annotations(source: &WorkSource, suspend_key: &str) -> Vec<String> {
    let on_work = source.meta.unknown_annotation.iter().map(|key| ("the Work".to_owned(), key.to_string()));
    let manifests = source.spec.readable().iter().filter(|manifest| manifest.has_unknown_annotation);
    let on_manifests = manifests.flat_map(|manifest| {
        manifest.annotation_keys().map(|key| (format!("{} {}", manifest.kind.name(), manifest.name), key))
    });
    let explain = |(holder, key): (String, String)| unknown_annotation(&holder, &key).filter(|_| key != suspend_key);
    // One more than a message names, so that it can say that there are more.
    on_work.chain(on_manifests).filter_map(explain).take(NAMED_IN_A_MESSAGE + 1).collect()
}
