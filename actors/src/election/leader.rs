//! One Lease for a whole process.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use futures::StreamExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

use super::{ElectionError, ElectionThread, LeaderElection, Terms, check_namespace, lease_loop::LeaseLoop};
use crate::{
    fleet::{FleetBuilder, TermSource},
    runtime::{ALL_NAMESPACES, Leadership},
};

/// This process's part in an election. It stands for election again whenever it loses the Lease.
///
/// Dropping it ends the leadership at once, and leaves the Lease to expire.
///
/// ```no_run
/// # async fn run(config: kube::Config) -> Result<(), fleetcast_actors::ElectionError> {
/// let leader = fleetcast_actors::LeaderElection::new(config, "my-operator").start().await?;
/// leader.while_leading(async { println!("no other replica runs this now") }).await;
/// leader.release().await;
/// # Ok(()) }
/// ```
pub struct Leader {
    followers: Arc<Followers>,
    thread: ElectionThread,
}

/// Passes the terms of the Lease on to each runtime and each call of `while_leading`.
#[derive(Default)]
struct Followers(Mutex<FollowersState>);

#[derive(Default)]
struct FollowersState {
    until: Option<Instant>,
    of_every_term: Vec<Weak<Leadership>>,
    /// Emptied when the term ends. Another process may lead before the next term, so these must not go on then.
    of_this_term: Vec<Weak<Leadership>>,
}

impl FollowersState {
    fn term_end(&self) -> Option<Instant> {
        self.until.filter(|until| *until > Instant::now())
    }

    fn all(&mut self) -> impl Iterator<Item = Arc<Leadership>> {
        for followers in [&mut self.of_every_term, &mut self.of_this_term] {
            followers.retain(|follower| follower.strong_count() > 0);
        }
        self.of_every_term.iter().chain(&self.of_this_term).filter_map(Weak::upgrade)
    }
}

impl Terms for Followers {
    fn lead(&self, _: &str, until: Instant) {
        let mut state = self.0.lock();
        if state.term_end().is_none() {
            state.of_this_term.clear();
        }
        state.until = Some(until);
        state.all().for_each(|follower| follower.lead(ALL_NAMESPACES, until));
    }

    fn step_down(&self, _: &str) {
        let mut state = self.0.lock();
        state.until = None;
        state.all().for_each(|follower| follower.step_down(ALL_NAMESPACES));
    }

    fn leads(&self, _: &str) -> bool {
        self.0.lock().term_end().is_some()
    }
}

impl TermSource for Followers {
    fn add_follower(&self, leadership: &Arc<Leadership>, is_for_one_term: bool) -> bool {
        let mut state = self.0.lock();
        match state.term_end() {
            Some(until) => leadership.lead(ALL_NAMESPACES, until),
            None if is_for_one_term => return false,
            None => {}
        }
        let followers = if is_for_one_term { &mut state.of_this_term } else { &mut state.of_every_term };
        followers.push(Arc::downgrade(leadership));
        true
    }
}

impl LeaderElection {
    /// Stands for election with one Lease, in the default namespace of the config. In a Pod that is the Pod's namespace.
    pub async fn start(self) -> Result<Leader, ElectionError> {
        let (followers, namespace) = (Arc::<Followers>::default(), self.config.default_namespace.clone());
        check_namespace(&namespace)?;
        let run = async |context, release| drop(LeaseLoop::new(context, namespace).run(release).await);
        Ok(Leader { thread: self.spawn(followers.clone(), None, run).await?, followers })
    }
}

impl Leader {
    /// Whether this process leads at this moment.
    pub fn is_leading(&self) -> bool {
        self.followers.leads(ALL_NAMESPACES)
    }

    /// Waits until this process leads, and then runs `work`. If the term ends first, drops `work` and returns `None`.
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (any_term, this_term) = (Leadership::new(true), Leadership::new(true));
        let mut changes = std::pin::pin!(any_term.fence(ALL_NAMESPACES).changes());
        self.followers.add_follower(&any_term, false);
        while !self.followers.add_follower(&this_term, true) {
            changes.next().await;
        }
        this_term.fence(ALL_NAMESPACES).run_write(work).await
    }

    /// Adds `fleetcast_lease_failures_total` to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.thread.register_metrics(registry);
    }

    /// Releases the Lease. The next leader starts at once, so call this only after your last write has ended.
    pub async fn release(self) {
        self.thread.release().await;
    }
}

impl FleetBuilder {
    /// Lets the runtime reconcile and write only while `leader` leads. Its watches run in the meantime too.
    ///
    /// An [`InProcessHub`](crate::InProcessHub) reads its store once. So open it inside [`Leader::while_leading`], and
    /// expect its runtime to write only during that term.
    pub fn leader(mut self, leader: &Leader) -> Self {
        self.terms = Some(leader.followers.clone());
        self
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_follower_of_one_term_gets_its_renewals_and_no_later_term() {
        let (followers, far) = (Followers::default(), Instant::now() + Duration::from_secs(3600));
        let [every, one] = [(); 2].map(|()| Leadership::new(true));
        let leading = || [&every, &one].map(|follower| follower.fence("shop").is_open());
        assert!(followers.add_follower(&every, false) && !followers.add_follower(&one, true));

        followers.lead("", far);
        assert!(followers.add_follower(&one, true));
        followers.lead("", far);
        assert_eq!(leading(), [true, true]);
        followers.lead("", Instant::now());
        assert_eq!(leading(), [false, false]);
        followers.lead("", far);
        assert_eq!(leading(), [true, false]);
        followers.step_down("");
        assert_eq!(leading(), [false, false]);
    }
}
