use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;

const WIDGET: &str = "Widget.example.com ns/widget";
const CRD: &str = "CustomResourceDefinition.apiextensions.k8s.io /widgets.example.com";
const SERVER: &str = "APIService.apiregistration.k8s.io /v1.example.com";
const NAMESPACE: &str = "Namespace /ns";
const WEB: &str = "Deployment.apps ns/web";
const SETTINGS: &str = "ConfigMap ns/settings";
const SERVICE: &str = "Service ns/web";
const QUOTA: &str = "ResourceQuota ns/quota";
const CLAIM: &str = "PersistentVolumeClaim ns/data";

/// From `Kind.group namespace/name`.
fn id(text: &str) -> Identity {
    let (kind, key) = text.split_once(' ').unwrap();
    Identity { kind: Kind::parse(kind), key: Key::parse(key) }
}

fn dropped(text: &str) -> Dropped {
    Dropped {
        identity: id(text),
        state: DroppedState::Present { has_finalizers: false },
        wave: 0,
        disposal: Disposal::Delete,
        hold: None,
        others: OtherBundles::default(),
        awaits_rollout: false,
    }
}

fn in_state(text: &str, state: DroppedState) -> Dropped {
    Dropped { state, ..dropped(text) }
}

fn terminating(text: &str) -> Dropped {
    in_state(text, DroppedState::Terminating { finalizers: vec!["example.com/hold".into()] })
}

fn kept(text: &str, disposal: Disposal) -> Dropped {
    Dropped { disposal, ..dropped(text) }
}

fn with_others(text: &str, others: OtherBundles) -> Dropped {
    Dropped { others, ..dropped(text) }
}

fn listed_by(text: &str, next_owner: NextOwner) -> Dropped {
    with_others(text, OtherBundles { next_owner: Some(next_owner), ..OtherBundles::default() })
}

fn other_work(has_recorded: bool) -> NextOwner {
    NextOwner::Work { key: Key::new("fleet", "other"), has_recorded }
}

fn refused(text: &str, cause: UnappliedCause) -> Unapplied {
    Unapplied { identity: id(text), cause }
}

fn changed_web(shows_old_pods: bool) -> ListedWorkload {
    ListedWorkload {
        identity: id(WEB),
        requires: Vec::new(),
        requires_to_resume: Vec::new(),
        rollout: Some(Rollout { uid: "web".into(), shows_old_pods }),
    }
}

/// A Pod in `ns` that mounts the ConfigMap `settings`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Pod {
    OfWeb,
    TerminatingOfWeb,
    Foreign,
}

#[derive(Clone, Debug, Default)]
struct World {
    gate: Option<&'static str>,
    delete_hooks: Vec<Identity>,
    dropped: Vec<Dropped>,
    unapplied: Vec<Unapplied>,
    workloads: Vec<ListedWorkload>,
    pods: Vec<Pod>,
}

impl World {
    fn of(dropped: impl Into<Vec<Dropped>>) -> Self {
        Self { dropped: dropped.into(), ..Self::default() }
    }

    fn listed_pods(&self) -> Pods {
        let mut pods = Pods::default();
        for pod in &self.pods {
            let owner = if *pod == Pod::Foreign { "other-5d4f8" } else { "web-5d4f8" };
            let deleted = (*pod == Pod::TerminatingOfWeb).then_some("2026-01-01T00:00:00Z");
            let metadata = json!({"metadata": {
                "namespace": "ns", "name": "pod", "deletionTimestamp": deleted,
                "ownerReferences": [{"kind": "ReplicaSet", "name": owner}],
            }});
            let spec = json!({"volumes": [{"configMap": {"name": "settings"}}]});
            pods.add(Metadata::decode(&metadata.to_string()).unwrap(), &spec, jiff::Timestamp::UNIX_EPOCH);
        }
        pods
    }

    fn plan_with(&self, list: Option<PodList>) -> Vec<(usize, Action)> {
        let pods = list.into_iter().map(|list| ("ns".to_owned(), list)).collect();
        plan(PruneInput {
            gate: self.gate,
            delete_hooks: &self.delete_hooks,
            dropped: &self.dropped,
            unapplied: &self.unapplied,
            workloads: &self.workloads,
            pods: Some(&pods),
        })
    }

    fn plan(&self) -> Vec<(usize, Action)> {
        self.plan_with(Some(PodList { pods: Ok(&self.listed_pods()), is_current: true }))
    }

    /// The action for the first dropped object.
    fn first_action(&self) -> Action {
        self.plan().into_iter().find(|(index, _)| *index == 0).unwrap().1
    }
}

const DELETE: Action = Action::Dispose(Disposal::Delete);

#[track_caller]
fn assert_first_actions(cases: impl IntoIterator<Item = (World, Action)>) {
    for (row, (world, expected)) in cases.into_iter().enumerate() {
        assert_eq!(world.first_action(), expected, "row {row}: {world:#?}");
    }
}

#[test]
fn waves_go_in_reverse_and_a_closed_gate_holds_all_but_a_hand_over() {
    let in_wave = |wave, object: Dropped| Dropped { wave, ..object };
    let after = |object| Action::Wait(Wait::LaterWave(id(object)));
    let behind_gate = |object| World { gate: Some("waiting for db"), ..World::of([object]) };
    let deleted_web = in_state(WEB, DroppedState::Deleted { uid: "web".into(), is_recent: true });
    let held = refused("Deployment.apps ns/v2", UnappliedCause::Held);
    let blocked = refused("Service ns/v2", UnappliedCause::BlockedBy(vec![id(SERVICE)]));
    assert_first_actions([
        (World::of([dropped(WEB), in_wave(1, dropped(SERVICE))]), after(SERVICE)),
        (World::of([in_wave(1, dropped(SERVICE)), dropped(WEB)]), DELETE),
        (World::of([dropped(WEB), in_wave(1, terminating(SERVICE))]), after(SERVICE)),
        (World { pods: vec![Pod::OfWeb], ..World::of([dropped(WIDGET), in_wave(1, deleted_web)]) }, after(WEB)),
        (World::of([dropped(WEB), in_wave(1, kept(SERVICE, Disposal::Orphan))]), DELETE),
        // The later wave waits for this workload's Pods, so the workload must not wait for that wave.
        (World { pods: vec![Pod::OfWeb], ..World::of([dropped(WEB), in_wave(1, dropped(SETTINGS))]) }, DELETE),
        (behind_gate(dropped(QUOTA)), Action::Wait(Wait::Gate("waiting for db".into()))),
        (behind_gate(listed_by(WEB, other_work(true))), Action::HandOver(Key::new("fleet", "other"))),
        (
            World { unapplied: vec![held.clone()], ..World::of([dropped(WEB)]) },
            Action::Wait(Wait::Unapplied(held.identity.clone())),
        ),
        (World { unapplied: vec![held, blocked], ..World::of([dropped(SERVICE)]) }, DELETE),
        (
            World { delete_hooks: vec![id("Job.batch ns/hook")], ..World::of([dropped(NAMESPACE)]) },
            Action::Wait(Wait::DeleteHook(id("Job.batch ns/hook"))),
        ),
    ]);
}

#[test]
fn a_prune_waits_for_its_replacement_unless_it_is_what_blocks_that() {
    let (new_web, new_service, new_quota) = ("Deployment.apps ns/v2", "Service ns/v2", "ResourceQuota ns/v2");
    let world = |object: Dropped, unapplied: &[&Unapplied]| World {
        unapplied: unapplied.iter().copied().cloned().collect(),
        ..World::of([object])
    };
    let awaits = |manifest| Action::Wait(Wait::Unapplied(id(manifest)));
    let invalid = refused(new_web, UnappliedCause::Other);
    let blocked = refused(new_service, UnappliedCause::BlockedBy(vec![id(SERVICE)]));
    let beside_service = |service| World { unapplied: vec![blocked.clone()], ..World::of([dropped(WEB), service]) };
    assert_first_actions([
        (world(dropped(WEB), &[]), DELETE),
        (world(dropped(WEB), &[&invalid]), awaits(new_web)),
        (world(kept(WEB, Disposal::Orphan), &[&invalid]), awaits(new_web)),
        (world(dropped(SERVICE), &[&refused(new_service, UnappliedCause::Untested)]), Action::DryRunUnapplied),
        (world(dropped(SERVICE), &[&blocked]), DELETE),
        (world(dropped(SERVICE), &[&blocked, &invalid]), awaits(new_web)),
        (beside_service(dropped(SERVICE)), awaits(new_service)),
        (world(dropped(QUOTA), &[&invalid]), DELETE),
        (world(dropped(QUOTA), &[&refused(new_quota, UnappliedCause::Other)]), awaits(new_quota)),
    ]);
}

#[test]
fn another_bundle_gets_the_object_or_keeps_it_from_being_deleted() {
    let unreadable = OtherBundles { unreadable: Some("Work other".into()), ..OtherBundles::default() };
    let swapping = World {
        unapplied: vec![refused(SETTINGS, UnappliedCause::Other)],
        ..World::of([listed_by(WEB, other_work(true))])
    };
    let paused = Dropped { hold: Some(WorkHold::Paused), ..listed_by(WEB, other_work(true)) };
    assert_first_actions([
        (swapping, Action::HandOver(Key::new("fleet", "other"))),
        (World::of([listed_by(WEB, other_work(false))]), Action::Wait(Wait::NextWork("other".into()))),
        (World::of([listed_by(WEB, NextOwner::Set("site".into()))]), Action::Wait(Wait::NextSet("site".into()))),
        (World::of([with_others(WEB, unreadable)]), Action::Wait(Wait::UnreadableBundle("Work other".into()))),
        (World::of([paused]), Action::Wait(Wait::Work(WorkHold::Paused))),
        (World::of([in_state(WEB, DroppedState::Unrecorded)]), Action::Wait(Wait::Unrecorded)),
    ]);
}

#[test]
fn an_object_stays_while_a_pod_may_use_it() {
    let world = |objects: &[Dropped], pod| World { pods: vec![pod], ..World::of(objects) };
    let service = Dropped { awaits_rollout: true, ..dropped(SERVICE) };
    let rolling = |object: &Dropped, shows_old_pods, pod| World {
        workloads: vec![changed_web(shows_old_pods)],
        ..world(std::slice::from_ref(object), pod)
    };
    let referring = ListedWorkload { requires: vec![id(SETTINGS)], ..changed_web(false) };
    let deleted_web = in_state(WEB, DroppedState::Deleted { uid: "web".into(), is_recent: true });
    let long_deleted_web = in_state(WEB, DroppedState::Deleted { uid: "web".into(), is_recent: false });
    let old_pods = Action::Wait(Wait::OldPodsOf(id(WEB)));
    assert_first_actions([
        (world(&[dropped(SETTINGS)], Pod::Foreign), Action::Wait(Wait::Pod("pod".into()))),
        (world(&[dropped("ConfigMap ns/unused")], Pod::Foreign), DELETE),
        (world(&[dropped(SETTINGS), dropped(NAMESPACE)], Pod::Foreign), DELETE),
        (rolling(&service, true, Pod::OfWeb), old_pods.clone()),
        (rolling(&service, false, Pod::TerminatingOfWeb), old_pods),
        (rolling(&service, false, Pod::OfWeb), DELETE),
        // An earlier edit's rollout is stuck.
        (rolling(&dropped(SERVICE), true, Pod::OfWeb), DELETE),
        (
            World { workloads: vec![referring], ..World::of([dropped(SETTINGS)]) },
            Action::Wait(Wait::ListedWorkload(id(WEB))),
        ),
        (
            world(&[deleted_web.clone(), dropped(SERVICE)], Pod::TerminatingOfWeb),
            Action::Wait(Wait::OwnPod("pod".into())),
        ),
        (world(&[deleted_web.clone(), dropped(SERVICE)], Pod::Foreign), Action::Forget),
        (world(&[deleted_web.clone(), dropped(SERVICE)], Pod::OfWeb), Action::Wait(Wait::OwnPod("pod".into()))),
        (world(&[long_deleted_web, dropped(SERVICE)], Pod::OfWeb), Action::Forget),
        (world(&[deleted_web], Pod::TerminatingOfWeb), Action::Forget),
    ]);
}

#[test]
fn only_a_current_list_of_pods_lets_an_object_go() {
    let (world, none) = (World { pods: vec![Pod::Foreign], ..World::of([dropped(SETTINGS)]) }, Pods::default());
    let using = world.listed_pods();
    let list_again = Action::ListPods("ns".into());
    let cases = [
        (None, list_again.clone()),
        (Some(PodList { pods: Ok(&none), is_current: false }), list_again),
        (Some(PodList { pods: Ok(&using), is_current: false }), Action::Wait(Wait::Pod("pod".into()))),
        (Some(PodList { pods: Err("500"), is_current: true }), Action::Wait(Wait::PodsUnknown("500".into()))),
    ];
    for (list, expected) in cases {
        assert_eq!(world.plan_with(list), [(0, expected)]);
    }
}

#[test]
fn an_object_goes_after_those_that_need_it() {
    let after = |object| Action::Wait(Wait::Dependent(id(object)));
    let contents = OtherBundles {
        contents: Some(Contents::Listed { work: "other".into(), object: id(SETTINGS) }),
        ..OtherBundles::default()
    };
    let kept_contents = OtherBundles { contents: Some(Contents::Kept), ..OtherBundles::default() };
    let (orphan, claim) = (kept(SETTINGS, Disposal::Orphan), kept(CLAIM, Disposal::Retain(RetainedFor::Kind)));
    assert_first_actions([
        (World::of([dropped(SETTINGS), terminating(WIDGET)]), after(WIDGET)),
        (World::of([dropped(SETTINGS), dropped(WEB)]), after(WEB)),
        (World::of([dropped(SETTINGS), terminating(SERVICE)]), after(SERVICE)),
        (World::of([dropped(SETTINGS), dropped(SERVICE)]), DELETE),
        (World::of([dropped(SETTINGS), terminating("ConfigMap ns/peer")]), DELETE),
        (World::of([dropped(SETTINGS), kept(WIDGET, Disposal::Orphan)]), DELETE),
        (World::of([dropped(SERVER), terminating(WIDGET)]), after(WIDGET)),
        (World::of([dropped(WIDGET), dropped(SERVER)]), DELETE),
        (World::of([dropped(NAMESPACE), dropped(SETTINGS)]), after(SETTINGS)),
        (World::of([dropped(CRD), listed_by(WIDGET, other_work(false))]), after(WIDGET)),
        (
            World::of([with_others(NAMESPACE, contents)]),
            Action::Wait(Wait::Contents { work: "other".into(), object: id(SETTINGS) }),
        ),
        (World::of([dropped(NAMESPACE), orphan.clone()]), Action::Dispose(Disposal::Retain(RetainedFor::Request))),
        (World::of([with_others(NAMESPACE, kept_contents)]), Action::Dispose(Disposal::Retain(RetainedFor::Request))),
        (
            World::of([orphan.clone(), in_state(NAMESPACE, DroppedState::Failing("500".into()))]),
            Action::Wait(Wait::Container(id(NAMESPACE))),
        ),
        (World::of([orphan, dropped(NAMESPACE)]), Action::Wait(Wait::Container(id(NAMESPACE)))),
        (World::of([claim.clone(), dropped(NAMESPACE)]), Action::Dispose(claim.disposal)),
    ]);
}

fn any_dropped(name: &'static str) -> impl Strategy<Value = Option<Dropped>> {
    let disposals = vec![Disposal::Delete, Disposal::Delete, Disposal::Orphan, Disposal::Retain(RetainedFor::Kind)];
    let states = vec![
        DroppedState::Present { has_finalizers: false },
        DroppedState::Present { has_finalizers: false },
        DroppedState::Present { has_finalizers: true },
        DroppedState::Unrecorded,
        DroppedState::Failing("500".into()),
    ];
    let next_owners = vec![None, None, None, Some(other_work(false)), Some(NextOwner::Set("site".into()))];
    let parts = (select(states), select(disposals), select(next_owners), any::<bool>());
    prop::option::of(parts.prop_map(move |(state, disposal, next_owner, awaits_rollout)| Dropped {
        state,
        disposal,
        awaits_rollout,
        ..with_others(name, OtherBundles { next_owner, ..OtherBundles::default() })
    }))
}

fn any_world() -> impl Strategy<Value = World> {
    let objects = [WIDGET, CRD, SERVER, NAMESPACE, WEB, SETTINGS, SERVICE, QUOTA, CLAIM].map(any_dropped);
    (objects, any::<[bool; 3]>()).prop_map(|(objects, [is_refused, is_rolling, has_pod])| {
        let api = ListedWorkload { identity: id("Deployment.apps ns/api"), ..changed_web(is_rolling) };
        let dropped: Vec<Dropped> = objects.into_iter().flatten().collect();
        let deletes_web = dropped.iter().any(|object| object.identity == id(WEB) && object.will_be_deleted());
        World {
            gate: None,
            delete_hooks: Vec::new(),
            dropped,
            unapplied: Vec::from_iter(is_refused.then(|| refused("Secret ns/new", UnappliedCause::Other))),
            workloads: vec![api],
            pods: Vec::from_iter((has_pod && deletes_web).then_some(Pod::OfWeb)),
        }
    })
}

impl World {
    /// What would be lost if `object` were deleted now, worked out without the planner.
    fn harm_of_deleting(&self, object: &Dropped) -> Option<&'static str> {
        let is = |name| object.identity == id(name);
        let remains = |name| {
            self.dropped.iter().find(|other| other.identity == id(name) && other.state != DroppedState::Unrecorded)
        };
        let is_going =
            |name| remains(name).is_some_and(|it| it.disposal == Disposal::Delete && it.others.next_owner.is_none());
        let is_rolling = self.workloads.iter().flat_map(|it| &it.rollout).any(|rollout| rollout.shows_old_pods);
        let has_contents = self.dropped.iter().any(|other| other.identity.key.namespace() == "ns");
        let harms = [
            (object.state == DroppedState::Unrecorded, "it may be another hub's"),
            (object.disposal != Disposal::Delete, "it is to be kept"),
            (object.others.next_owner.is_some(), "another bundle lists it"),
            (!is(QUOTA) && !self.unapplied.is_empty(), "its replacement is not applied"),
            (!is(QUOTA) && object.awaits_rollout && is_rolling, "old Pods may use it"),
            ((is(SETTINGS) || is(SERVICE)) && !self.pods.is_empty(), "a Pod uses it"),
            ((is(WEB) || is(SETTINGS)) && is_going(WIDGET), "a finalizer may need it"),
            ((is(CRD) || is(SERVER)) && remains(WIDGET).is_some(), "the widget needs it"),
            (is(NAMESPACE) && has_contents, "there are objects in it"),
        ];
        harms.into_iter().find(|(applies, _)| *applies).map(|(_, harm)| harm)
    }

    /// Takes one action. A crash may come between any two actions, so the test plans again after each.
    fn take(&mut self, index: usize, action: &Action) {
        let object = &mut self.dropped[index];
        match *action {
            DELETE if object.identity == id(WEB) => {
                object.state = DroppedState::Deleted { uid: "web".into(), is_recent: true }
            }
            DELETE if object.state == (DroppedState::Present { has_finalizers: true }) => {
                object.state = terminating(WEB).state;
            }
            _ => {
                self.dropped.remove(index);
            }
        }
    }

    /// Ends one outside cause of a wait, such as a finalizer. Returns false if no such cause is left.
    fn end_one_wait(&mut self) -> bool {
        let is_terminating = |object: &Dropped| matches!(object.state, DroppedState::Terminating { .. });
        let awaits_owner =
            |object: &&mut Dropped| object.others.next_owner.as_ref().is_some_and(|next| *next != other_work(true));
        let has_deleted_web = self.dropped.iter().all(|object| object.identity != id(WEB) || !object.awaits_disposal());
        if let Some(index) = self.dropped.iter().position(is_terminating) {
            self.dropped.remove(index);
        } else if let Some(object) =
            self.dropped.iter_mut().find(|object| matches!(object.state, DroppedState::Failing(_)))
        {
            object.state = DroppedState::Present { has_finalizers: false };
        } else if let Some(object) = self.dropped.iter_mut().find(awaits_owner) {
            object.others.next_owner = Some(other_work(true));
        } else {
            return self.unapplied.pop().is_some()
                || self.workloads.pop().is_some()
                || has_deleted_web && self.pods.pop().is_some();
        }
        true
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn nothing_needed_is_deleted_and_no_wait_outlasts_its_cause(mut world in any_world(), picks in any::<[prop::sample::Index; 32]>()) {
        let holds_orphan = world.dropped.iter().any(|object| {
            object.identity.key.namespace() == "ns" && object.disposal == Disposal::Orphan
                && object.awaits_disposal() && object.others.next_owner.is_none()
        });
        let mut picks = picks.iter();
        loop {
            let mut actions = world.plan();
            actions.retain(|(_, action)| !matches!(action, Action::Wait(_)));
            for (index, _) in actions.iter().filter(|(_, action)| *action == DELETE) {
                let object = &world.dropped[*index];
                prop_assert_eq!(world.harm_of_deleting(object), None, "{:?} in {:#?}", object.identity, world);
                prop_assert!(!(holds_orphan && object.identity == id(NAMESPACE)), "an orphan goes with its Namespace");
            }
            if !actions.is_empty() {
                let (index, action) = picks.next().expect("an end to the actions").get(&actions);
                world.take(*index, action);
            } else if !world.end_one_wait() {
                break;
            }
        }
        prop_assert!(world.dropped.iter().all(|object| object.state == DroppedState::Unrecorded), "deadlock in {:#?}", world);
    }
}
