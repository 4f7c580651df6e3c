//! Drives [`decide`] through edits, failures, joins, outages and restarts.
//!
//! The simulation keeps its own account of what each stage has proven. It takes that from the members' true health, and
//! never from the progress that is under test.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use super::{window::Window, *};

const NAMES: [&str; 20] =
    ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r", "s", "t"];
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const DEADLINE: SignedDuration = SignedDuration::from_mins(12);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Health {
    #[default]
    Starting,
    Ready,
    Failed,
}

#[derive(Clone, Debug, Default)]
struct Cluster {
    stage: usize,
    revision: Option<u32>,
    health: Health,
    /// What an earlier manager has left in the status, until the member is checked.
    stale_health: Option<Health>,
    /// When the health last changed, or the member was last held up.
    since: Timestamp,
    /// When the last break began that no manager has seen.
    possible_break: Option<Timestamp>,
    is_unreachable: bool,
    is_paused: bool,
    is_suspended: bool,
}

impl Cluster {
    fn true_health(&self) -> Health {
        self.health
    }

    fn reported_health(&self) -> Health {
        self.stale_health.unwrap_or(self.health)
    }
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Edit,
    Retry,
    Approve,
    Join,
    Wait,
    /// Every member that is starting becomes Ready, and every status is checked.
    Settle,
    Becomes(Health),
    /// The member is unhealthy for a moment, between two decisions.
    Blip,
    Outage,
    Pause,
    Suspension,
    /// No manager runs for a while.
    Restart(Meanwhile),
    /// The manager dies after it has stored the progress, and before it starts any member.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meanwhile {
    Nothing,
    MemberBreaks,
    MemberBreaksAndRecovers,
}

struct World {
    policy: RolloutPolicy,
    release: Release,
    clusters: Vec<Cluster>,
    now: Timestamp,
    /// By stage, since when it has been healthy with the current revision.
    healthy_since: BTreeMap<usize, Timestamp>,
    // These are pairs of a revision and a stage.
    ran: BTreeSet<(u32, usize)>,
    proven: BTreeSet<(u32, usize)>,
    approved: BTreeSet<(u32, usize)>,
    windowed: Option<Windowed>,
    /// How many decisions a window has made without some of the members.
    windowed_decisions: usize,
}

/// What a set keeps between two decisions for all its members.
struct Windowed {
    window: Window,
    members: Vec<RolloutMember<'static>>,
    until: Option<Timestamp>,
}

impl World {
    /// Revision 1 is stable, and every member is Ready with it.
    fn new(policy: RolloutPolicy, sizes: &[usize]) -> Self {
        let stages = sizes.iter().enumerate().flat_map(|(stage, size)| std::iter::repeat_n(stage, *size));
        let clusters =
            stages.map(|stage| Cluster { stage, revision: Some(1), health: Health::Ready, ..Cluster::default() });
        let of_first = BTreeSet::from_iter((0..sizes.len()).map(|stage| (1, stage)));
        Self {
            policy,
            release: Release {
                revision: 1,
                progress: Progress { stable: Some(1), ..Progress::default() },
                ..Release::default()
            },
            clusters: clusters.collect(),
            now: Timestamp::UNIX_EPOCH,
            healthy_since: BTreeMap::new(),
            ran: BTreeSet::new(),
            proven: of_first.clone(),
            approved: of_first,
            windowed: None,
            windowed_decisions: 0,
        }
    }

    fn happen(&mut self, event: Event, pick: Index) {
        self.now += SignedDuration::from_secs(1);
        let (now, stage, revision) = (self.now, pick.index(self.policy.stages.len()), self.release.revision);
        let is_full = self.clusters.len() == NAMES.len();
        // These change the set, or its list of members.
        self.windowed.take_if(|_| {
            matches!(event, Event::Edit | Event::Retry | Event::Approve | Event::Join | Event::Restart(_))
        });
        let cluster = pick.get_mut(&mut self.clusters);
        match event {
            Event::Edit => {
                let progress = self.release.progress.for_next(revision);
                self.release = Release {
                    revision: revision + 1,
                    progress,
                    retry: self.release.retry.take(),
                    ..Release::default()
                };
                self.healthy_since.clear();
            }
            Event::Retry => self.release.retry = Some(now.to_string()),
            Event::Approve => self.approve(stage),
            Event::Join if !is_full => self.clusters.push(Cluster { stage, ..Cluster::default() }),
            Event::Wait => self.now += MINUTE * 3,
            Event::Settle => self.settle(),
            Event::Becomes(health) if health != cluster.health => {
                (cluster.health, cluster.stale_health, cluster.since) = (health, None, now);
            }
            Event::Blip if cluster.stale_health.is_none() && !cluster.is_unreachable && !cluster.is_suspended => {
                cluster.since = now;
                // A stage that allows an outage cannot tell this from one.
                if self.policy.stages[cluster.stage].max_unreachable == 0 {
                    self.healthy_since.remove(&cluster.stage);
                }
            }
            Event::Outage => (cluster.is_unreachable, cluster.since) = (!cluster.is_unreachable, now),
            Event::Pause => (cluster.is_paused, cluster.since) = (!cluster.is_paused, now),
            Event::Suspension => (cluster.is_suspended, cluster.since) = (!cluster.is_suspended, now),
            Event::Restart(meanwhile) => {
                self.clusters.iter_mut().for_each(|cluster| _ = cluster.stale_health.get_or_insert(cluster.health));
                if meanwhile == Meanwhile::MemberBreaks {
                    pick.get_mut(&mut self.clusters).health = Health::Starting;
                }
                self.take_account();
                self.now += MINUTE * 3;
                if meanwhile == Meanwhile::MemberBreaksAndRecovers {
                    self.have_unobserved_break(pick);
                }
                self.now += MINUTE * 3;
            }
            Event::Join | Event::Becomes(_) | Event::Blip | Event::Crash => {}
        }
    }

    fn have_unobserved_break(&mut self, pick: Index) {
        let cluster = pick.get_mut(&mut self.clusters);
        if cluster.health == Health::Ready && !cluster.is_unreachable && !cluster.is_suspended {
            cluster.possible_break = Some(self.now);
            if !self.proven.contains(&(self.release.revision, cluster.stage)) {
                self.healthy_since.remove(&cluster.stage);
            }
        }
    }

    fn approve(&mut self, stage: usize) {
        self.approved.insert((self.release.revision, stage));
        self.release.approved_stages.push(self.policy.stages[stage].name.clone());
    }

    fn settle(&mut self) {
        for cluster in &mut self.clusters {
            if cluster.health == Health::Starting {
                (cluster.health, cluster.since) = (Health::Ready, self.now);
            }
            cluster.stale_health = None;
        }
    }

    /// Whether the stage's members are as they must be for it to pass, apart from its soak and its proof.
    fn is_healthy(&self, stage: usize, health_of: fn(&Cluster) -> Health) -> bool {
        let members = self.clusters.iter().filter(|cluster| cluster.stage == stage);
        let is_done =
            |cluster: &Cluster| cluster.revision == Some(self.release.revision) && health_of(cluster) == Health::Ready;
        members.clone().all(|cluster| !cluster.is_paused && (cluster.is_unreachable || is_done(cluster)))
            && members.clone().filter(|cluster| cluster.is_unreachable).count()
                <= self.policy.stages[stage].max_unreachable
            && members.count() > 0
    }

    fn take_account(&mut self) {
        let revision = self.release.revision;
        for (stage, rules) in self.policy.stages.iter().enumerate() {
            let is_running = self.clusters.iter().any(|cluster| {
                let is_ready = cluster.revision == Some(revision) && cluster.reported_health() == Health::Ready;
                cluster.stage == stage && is_ready && !cluster.is_unreachable && !cluster.is_suspended
            });
            self.ran.extend(is_running.then_some((revision, stage)));
            let is_healthy = self.is_healthy(stage, Cluster::reported_health);
            let is_proven = if is_healthy && is_running {
                self.now >= *self.healthy_since.entry(stage).or_insert(self.now) + rules.soak
            } else {
                self.healthy_since.remove(&stage);
                let is_last = stage + 1 == self.policy.stages.len();
                is_healthy && (is_last || rules.soak.is_zero() && self.ran.contains(&(revision, stage)))
            };
            let is_proven = is_proven && self.is_healthy(stage, Cluster::true_health);
            self.proven.extend(is_proven.then_some((revision, stage)));
        }
    }

    fn member(&self, cluster: &Cluster, name: &'static str) -> RolloutMember<'static> {
        let (health, has_current) = (cluster.reported_health(), cluster.revision == Some(self.release.revision));
        let state = match health {
            _ if !has_current => RolloutState::Outdated,
            Health::Failed => RolloutState::Failed,
            Health::Ready if !cluster.is_unreachable => RolloutState::Done,
            _ => RolloutState::Updating,
        };
        let is_free = !cluster.is_unreachable && !cluster.is_paused;
        RolloutMember {
            name,
            stage: Some(cluster.stage),
            selected: true,
            reachable: !cluster.is_unreachable,
            paused: cluster.is_paused,
            state,
            revision: cluster.revision,
            is_settling: !has_current && cluster.revision.is_some() && is_free && health == Health::Starting,
            differs_from_stable: cluster.revision != self.release.progress.stable,
            is_unchecked: has_current && cluster.stale_health.is_some(),
            ready_since: Some(cluster.since).filter(|_| state == RolloutState::Done && !cluster.is_suspended),
            possible_break: cluster.possible_break.filter(|_| cluster.stale_health.is_none()),
            busy_since: Some(cluster.since).filter(|_| has_current && state != RolloutState::Done && is_free),
            failure: (state == RolloutState::Failed).then_some(Failure::Health),
            ..RolloutMember::default()
        }
    }

    fn may_have(&self, revision: u32, stage: usize) -> bool {
        let is_approved =
            |stage: usize| !self.policy.stages[stage].needs_approval || self.approved.contains(&(revision, stage));
        (0..stage).all(|earlier| self.proven.contains(&(revision, earlier))) && (0..=stage).all(is_approved)
    }

    /// If the window accepts a decision for its few members, that must be `plan`, which is for all members.
    fn check_window(&mut self, members: &[RolloutMember<'static>], plan: &RolloutPlan) -> Result<(), TestCaseError> {
        let all = RolloutInput { policy: &self.policy, release: &self.release, members, now: self.now };
        let earliest =
            |plan: &RolloutPlan, until: Option<Timestamp>| plan.decide_again_at.into_iter().chain(until).min();
        if let Some(mut last) = self.windowed.take().filter(|last| last.until.is_none_or(|until| self.now < until)) {
            let is_needed = |(member, before): &(&RolloutMember, &RolloutMember)| {
                member != before || last.window.members().any(|name| name == member.name)
            };
            let few = Vec::from_iter(members.iter().zip(&last.members).filter(is_needed).map(|(member, _)| *member));
            let input = RolloutInput { members: &few, ..all };
            let for_few = decide(input);
            if last.window.advance(input, &for_few) {
                let starts = |plan: &RolloutPlan, members: &[RolloutMember<'static>]| {
                    Vec::from_iter(plan.start.iter().map(|(index, step)| (members[*index].name, *step)))
                };
                prop_assert_eq!((starts(&for_few, &few), &for_few.progress), (starts(plan, members), &plan.progress));
                self.windowed_decisions += usize::from(few.len() < members.len());
                self.windowed =
                    Some(Windowed { members: members.to_vec(), until: earliest(&for_few, last.until), ..last });
                return Ok(());
            }
        }
        self.windowed = Window::of(all, plan).map(|window| Windowed {
            window,
            members: members.to_vec(),
            until: plan.decide_again_at,
        });
        Ok(())
    }

    /// Decides, checks the decision, and carries it out.
    fn step(&mut self, crashes: bool) -> Result<(), TestCaseError> {
        self.take_account();
        let members = Vec::from_iter(self.clusters.iter().zip(NAMES).map(|(cluster, name)| self.member(cluster, name)));
        let input = RolloutInput { policy: &self.policy, release: &self.release, members: &members, now: self.now };
        let plan = decide(input);
        self.check_window(&members, &plan)?;
        self.windowed.take_if(|_| crashes);
        let (revision, before, last) = (self.release.revision, &self.release.progress, self.policy.stages.len() - 1);
        if plan.progress.stable != before.stable {
            prop_assert_eq!(plan.progress.stable, Some(revision));
            prop_assert!(self.may_have(revision, last) && self.proven.contains(&(revision, last)));
            prop_assert!((0..=last).any(|stage| self.ran.contains(&(revision, stage))));
        }
        if let Some(failure) = plan.progress.rolled_back.as_ref().filter(|_| before.rolled_back.is_none()) {
            let culprit = &self.clusters[NAMES.iter().position(|name| *name == failure.member).unwrap()];
            prop_assert!(culprit.revision == Some(revision) && !culprit.is_unreachable && !culprit.is_paused);
            prop_assert!(culprit.health == Health::Failed || self.now >= culprit.since + DEADLINE);
            prop_assert!(self.policy.on_failure == OnFailure::RollBack && before.stable != Some(revision));
        }
        let mut starting = vec![0; last + 1];
        for &(index, step) in &plan.start {
            let cluster = &self.clusters[index];
            let given = if let Step::Earlier(earlier) = step { earlier } else { revision };
            prop_assert!(self.may_have(given, cluster.stage), "{} gets revision {given} too early", NAMES[index]);
            prop_assert!(
                !cluster.is_paused && (plan.progress.rolled_back.is_none() || Some(given) == plan.progress.stable)
            );
            if step == Step::Current {
                starting[cluster.stage] += 1;
                let changing =
                    plan.changing.iter().filter(|other| self.clusters[**other].stage == cluster.stage).count();
                prop_assert!(starting[cluster.stage] + changing <= self.policy.stages[cluster.stage].max_concurrent);
                let is_unproven = plan.progress.stable != Some(revision);
                prop_assert!(
                    !is_unproven
                        || plan.failed.is_empty()
                            && (0..cluster.stage).all(|stage| self.is_healthy(stage, Cluster::true_health))
                );
            }
        }

        self.release.progress = serde_json::from_str(&serde_json::to_string(&plan.progress).unwrap()).unwrap();
        let again =
            decide(RolloutInput { policy: &self.policy, release: &self.release, members: &members, now: self.now });
        prop_assert_eq!(&again.progress, &plan.progress, "a second look at the same members needs another write");
        for (index, step) in plan.start.into_iter().filter(|_| !crashes) {
            let cluster = &mut self.clusters[index];
            cluster.revision = Some(if let Step::Earlier(earlier) = step { earlier } else { revision });
            (cluster.health, cluster.stale_health, cluster.since) = (Health::Starting, None, self.now);
        }
        Ok(())
    }
}

fn events() -> impl Strategy<Value = Event> {
    use Event::*;
    let weighted = [
        (2, Edit),
        (2, Retry),
        (8, Approve),
        (2, Join),
        (12, Wait),
        (24, Settle),
        (2, Becomes(Health::Starting)),
        (2, Becomes(Health::Ready)),
        (1, Becomes(Health::Failed)),
        (2, Blip),
        (2, Outage),
        (1, Pause),
        (2, Suspension),
        (2, Restart(Meanwhile::Nothing)),
        (2, Restart(Meanwhile::MemberBreaks)),
        (2, Restart(Meanwhile::MemberBreaksAndRecovers)),
        (2, Crash),
    ];
    prop::sample::select(Vec::from_iter(
        weighted.into_iter().flat_map(|(weight, event)| std::iter::repeat_n(event, weight)),
    ))
}

/// The rules of each stage, and how many members it starts with.
fn stages() -> impl Strategy<Value = Vec<(StageRules, usize)>> {
    let stage = (1..3_usize, 0..2_usize, 0..2_i32, any::<bool>(), prop::sample::select(vec![1, 1, 2, 2, 6]));
    prop::collection::vec(stage, 1..4).prop_map(|stages| {
        let named = stages.into_iter().enumerate();
        Vec::from_iter(named.map(|(number, (max_concurrent, max_unreachable, soaks, needs_approval, size))| {
            let soak = MINUTE * 5 * soaks;
            (StageRules { name: number.to_string(), max_concurrent, max_unreachable, soak, needs_approval }, size)
        }))
    })
}

#[test]
fn a_window_makes_most_decisions_of_a_long_rollout() {
    let stage = StageRules {
        name: "all".into(),
        max_concurrent: 1,
        max_unreachable: 0,
        soak: SignedDuration::ZERO,
        needs_approval: false,
    };
    let policy = RolloutPolicy { staging: Staging::Declared, stages: vec![stage], ..RolloutPolicy::default() };
    let mut world = World::new(policy, &[NAMES.len()]);
    world.release = Release { revision: 2, progress: world.release.progress.for_next(1), ..Release::default() };
    world.step(false).unwrap();
    for _ in NAMES {
        world.settle();
        world.step(false).unwrap();
        world.step(false).unwrap();
    }
    assert_eq!(world.release.progress.stable, Some(2));
    assert!(world.windowed_decisions > NAMES.len(), "{}", world.windowed_decisions);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn no_member_gets_a_revision_before_the_earlier_stages_have_passed_it_and_a_good_revision_gets_through(
        stages in stages(),
        staging in prop::sample::select(vec![Staging::Declared, Staging::Implied]),
        on_failure in prop::sample::select(vec![OnFailure::Halt, OnFailure::RollBack]),
        events in prop::collection::vec((events(), any::<Index>()), 1..80),
    ) {
        let (stages, sizes): (Vec<_>, Vec<_>) = stages.into_iter().unzip();
        let policy = RolloutPolicy { staging, stages, on_failure, progress_deadline: Some(DEADLINE), ..RolloutPolicy::default() };
        let (mut world, any) = (World::new(policy, &sizes), events[0].1);
        for (event, pick) in [(Event::Edit, any)].into_iter().chain(events) {
            world.happen(event, pick);
            world.step(matches!(event, Event::Crash))?;
        }

        for cluster in &mut world.clusters {
            *cluster = Cluster { stage: cluster.stage, revision: cluster.revision, health: Health::Ready, ..Cluster::default() };
        }
        world.happen(Event::Edit, any);
        (0..sizes.len()).for_each(|stage| world.approve(stage));
        for event in [Event::Settle, Event::Wait].repeat(NAMES.len() + 3 * sizes.len()) {
            world.happen(event, any);
            world.step(false)?;
        }
        let revision = Some(world.release.revision);
        prop_assert_eq!(world.release.progress.stable, revision);
        prop_assert!(world.clusters.iter().all(|cluster| cluster.revision == revision));
    }
}
