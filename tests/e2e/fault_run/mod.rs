//! Random changes on two hubs that share three members while things break, with an independent check after each round.
//!
//! `FAULT_SEED` picks the run, and `FAULT_SECONDS` makes it go on for that long instead of for one round.
#![cfg(test)]

mod check;
mod model;
mod release;

use std::time::{Duration, Instant};

use fastrand::Rng;

use self::{
    check::Checker,
    model::{Change, Model},
    release::Release,
};
use crate::harness::*;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug)]
enum Action {
    Change(Change),
    ChangeOnSecondHub(Change),
    Release,
    Approve,
    RetryRelease,
    RestartSecondManager,
    Tamper,
    KillManager,
    /// The manager stays down until the next kill, or the end of the round.
    StopManager,
    FreezeMember,
    FreezeHub,
    RestartServer,
    CutRelay,
    HoldRelay,
    DropConnections,
    CutIdleConnections,
    Compact,
    /// Takes a snapshot, edits some Works, and restores the snapshot.
    RestoreEtcd,
    Heal,
}

/// Each round plays all of these, shuffled.
const DECK: [(Action, usize); 25] = [
    (Action::Change(Change::Ordinary), 64),
    (Action::Change(Change::RenameObject), 6),
    (Action::Change(Change::RenameWork), 6),
    (Action::Change(Change::Move), 8),
    (Action::Change(Change::RefusedEdit), 6),
    (Action::ChangeOnSecondHub(Change::Ordinary), 14),
    (Action::ChangeOnSecondHub(Change::RenameObject), 2),
    (Action::ChangeOnSecondHub(Change::RenameWork), 1),
    (Action::Release, 3),
    (Action::Approve, 8),
    (Action::RetryRelease, 1),
    (Action::RestartSecondManager, 1),
    (Action::Tamper, 8),
    (Action::KillManager, 6),
    (Action::StopManager, 1),
    (Action::FreezeMember, 2),
    (Action::FreezeHub, 1),
    (Action::RestartServer, 1),
    (Action::CutRelay, 3),
    (Action::HoldRelay, 2),
    (Action::DropConnections, 3),
    (Action::CutIdleConnections, 3),
    (Action::Compact, 2),
    (Action::RestoreEtcd, 1),
    (Action::Heal, 14),
];

struct World {
    /// The second hub's Works have the same names as those of the fixture's hub, but other objects. It is dropped
    /// before the servers.
    second: SecondHub,
    t: Fixture,
    c: Site,
}

impl World {
    fn member(&self, index: usize) -> &Site {
        [&self.t.a, self.t.b(), &self.c][index]
    }

    fn hubs(&self) -> [&Site; 2] {
        [&self.t.hub, &self.second.site]
    }

    /// The members, and then the first hub.
    fn site(&self, index: usize) -> &Site {
        if index < MEMBERS.len() { self.member(index) } else { &self.t.hub }
    }

    fn heal(&self, index: usize) {
        self.site(index).cluster.thaw().unwrap();
        self.site(index).relay.restore();
    }

    async fn play(
        &self,
        action: Action,
        [model, second_model]: &mut [Model; 2],
        release: &mut Release,
        random: &mut Rng,
    ) {
        let (member, site) = (random.usize(..MEMBERS.len()), random.usize(..=MEMBERS.len()));
        match action {
            Action::Change(change) => model.change(change, &self.t.hub, random).await,
            Action::ChangeOnSecondHub(change) => second_model.change(change, &self.second.site, random).await,
            Action::Release => release.edit(&self.t.hub, random).await,
            Action::Approve => release.approve(&self.t.hub).await,
            Action::RetryRelease => Release::retry(&self.t.hub, random).await,
            Action::RestartSecondManager => {
                self.second.manager.kill();
                self.second.manager.spawn(self.t.sandbox()).await;
            }
            Action::Tamper => {
                self.member(member).cluster.thaw().unwrap();
                model.tamper(member, self.member(member), random).await;
            }
            Action::KillManager => {
                self.t.manager.kill();
                self.t.manager.spawn(self.t.sandbox()).await;
            }
            Action::StopManager => self.t.manager.kill(),
            Action::FreezeMember => self.member(member).cluster.freeze().unwrap(),
            Action::FreezeHub => {
                self.t.hub.cluster.freeze().unwrap();
                tokio::time::sleep(Duration::from_millis(random.u64(..3000))).await;
                self.t.hub.cluster.thaw().unwrap();
            }
            Action::RestartServer => self.site(site).restart().await,
            Action::CutRelay => self.site(site).relay.cut(),
            Action::HoldRelay => self.site(site).relay.hold(),
            Action::DropConnections => self.site(site).relay.drop_connections(),
            Action::Compact => self.t.sandbox().compact().await.unwrap(),
            Action::CutIdleConnections => {
                self.site(site).relay.cut_idle_after(Duration::from_millis(random.u64(500..3000)));
            }
            Action::RestoreEtcd => {
                let snapshot = self.t.sandbox().snapshot().unwrap();
                model.make_edits_to_lose(&self.t.hub).await;
                tokio::time::sleep(Duration::from_millis(random.u64(..2000))).await;
                self.t.sandbox().restore(&snapshot).await.unwrap();
                self.hubs().into_iter().chain([&self.t.a, self.t.b(), &self.c]).for_each(Site::reconnect);
            }
            Action::Heal => self.heal(site),
        }
    }
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[tokio::test]
async fn whatever_breaks_every_object_and_status_ends_up_right() {
    let (seed, length) = (setting("FAULT_SEED", 1), Duration::from_secs(setting("FAULT_SECONDS", 0)));
    let t = Fixture::builder().private().two_members().flags(&["--unreachable-after=3s"]).start().await;
    let c = t.add_member("c", t.sandbox().add_cluster("c").await.unwrap()).await;
    let members = [("a", &t.a), ("b", t.b()), ("c", &c)];
    let second = SecondHub::start(&t, SecondHub::add_cluster(t.sandbox()).await, &members).await;
    let world = World { second, t, c };
    let mut models = [Model::start(&world.t.hub, "first").await, Model::start(&world.second.site, "second").await];
    let mut random = Rng::with_seed(seed);
    let mut checker = Checker::start(&world).await;
    let mut release = Release::start(&world).await;

    let began = Instant::now();
    for round in 1.. {
        let mut deck: Vec<Action> = DECK.into_iter().flat_map(|(action, count)| vec![action; count]).collect();
        random.shuffle(&mut deck);
        for action in &deck {
            world.play(*action, &mut models, &mut release, &mut random).await;
            release.assert_gates_hold(&world.t.hub).await;
            // This sleep waits for nothing. It makes the faults hit different moments of the manager's work.
            tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
        }
        (0..=MEMBERS.len()).for_each(|site| world.heal(site));
        let last_word = deck.iter().rfind(|action| matches!(action, Action::KillManager | Action::StopManager));
        if matches!(last_word, Some(Action::StopManager)) {
            world.t.start_manager().await;
        }
        models[0].mend(&world.t.hub).await;
        release.check(&world).await;
        checker.check(&world, &mut models).await;
        println!("seed {seed}: round {round} of {} actions is right after {} s", deck.len(), began.elapsed().as_secs());
        if began.elapsed() >= length {
            break;
        }
    }
    assert!(!world.t.manager.log().contains("panicked") && !world.second.manager.log().contains("panicked"));
}
