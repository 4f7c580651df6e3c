//! Random changes on a hub and three members while things break, with an independent check after each round.
//!
//! `FAULT_SEED` picks the run, and `FAULT_SECONDS` makes it go on for that long instead of for one round.
#![cfg(test)]

mod check;
mod model;

use std::time::{Duration, Instant};

use fastrand::Rng;

use self::{check::Checker, model::Model};
use crate::harness::*;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug)]
enum Action {
    Change,
    Tamper,
    KillManager,
    /// It stays down until the next kill, or the end of the round.
    StopManager,
    FreezeMember,
    FreezeHub,
    RestartServer,
    CutRelay,
    HoldRelay,
    DropConnections,
    Compact,
    Heal,
}

/// Each round plays all of these, shuffled.
const DECK: [(Action, usize); 12] = [
    (Action::Change, 80),
    (Action::Tamper, 8),
    (Action::KillManager, 6),
    (Action::StopManager, 1),
    (Action::FreezeMember, 2),
    (Action::FreezeHub, 1),
    (Action::RestartServer, 1),
    (Action::CutRelay, 3),
    (Action::HoldRelay, 2),
    (Action::DropConnections, 3),
    (Action::Compact, 2),
    (Action::Heal, 14),
];

struct World {
    t: Fixture,
    c: Site,
}

impl World {
    fn member(&self, index: usize) -> &Site {
        [&self.t.a, self.t.b(), &self.c][index]
    }

    /// The members, and then the hub.
    fn site(&self, index: usize) -> &Site {
        if index < MEMBERS.len() { self.member(index) } else { &self.t.hub }
    }

    fn heal(&self, index: usize) {
        self.site(index).cluster.thaw().unwrap();
        self.site(index).relay.restore();
    }

    async fn play(&self, action: Action, model: &mut Model, random: &mut Rng) {
        let (member, site) = (random.usize(..MEMBERS.len()), random.usize(..=MEMBERS.len()));
        match action {
            Action::Change => model.change(&self.t, random).await,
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
            Action::Heal => self.heal(site),
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[tokio::test]
async fn whatever_breaks_every_object_and_status_ends_up_right() {
    let (seed, length) = (setting("FAULT_SEED", 1), Duration::from_secs(setting("FAULT_SECONDS", 0)));
    let t = Fixture::builder().private().two_members().flags(&["--unreachable-after=3s"]).start().await;
    let c = t.add_member("c", t.sandbox().add_cluster("c").await.unwrap()).await;
    let world = World { t, c };
    let (mut random, mut model) = (Rng::with_seed(seed), Model::start(&world.t).await);
    let mut checker = Checker::start(&world).await;

    let began = Instant::now();
    for round in 1.. {
        let mut deck: Vec<Action> = DECK.into_iter().flat_map(|(action, count)| vec![action; count]).collect();
        random.shuffle(&mut deck);
        for action in &deck {
            world.play(*action, &mut model, &mut random).await;
            // Not a wait for anything: it spreads the faults over the moments of the manager's work.
            tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
        }
        (0..=MEMBERS.len()).for_each(|site| world.heal(site));
        let last_word = deck.iter().rfind(|action| matches!(action, Action::KillManager | Action::StopManager));
        if matches!(last_word, Some(Action::StopManager)) {
            world.t.start_manager().await;
        }
        checker.check(&world, &mut model).await;
        println!("seed {seed}: round {round} of {} actions is right after {} s", deck.len(), began.elapsed().as_secs());
        if began.elapsed() >= length {
            break;
        }
    }
    assert!(!world.t.manager.log().contains("panicked"));
}
