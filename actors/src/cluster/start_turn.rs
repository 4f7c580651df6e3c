//! Starts the Works of a large fleet a few members at a time.
//!
//! A manager that begins to lead looks at every object again. If all members began at once, each step of an edit would
//! queue behind that work on its thread, and all lists would be in memory together.

use std::{cell::Cell, rc::Rc, time::Duration};

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::context::MemberContext;

/// After this time the next member starts, even if this member is still listing.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const CHECK_EVERY: Duration = Duration::from_millis(10);

/// A member's place in the [`StartQueue`](crate::runtime::StartQueue). Dropping this gives up the place.
pub(super) struct StartTurn {
    has_come: Rc<Cell<bool>>,
    _task: AbortOnDropHandle<()>,
}

impl StartTurn {
    /// The Cluster actor is woken when the turn comes.
    pub fn request(member: Rc<MemberContext>) -> Self {
        let has_come = Rc::new(Cell::new(false));
        let task = tokio::task::spawn_local(take_turn(member, has_come.clone()));
        Self { has_come, _task: AbortOnDropHandle::new(task) }
    }

    pub fn has_come(&self) -> bool {
        self.has_come.get()
    }
}

async fn take_turn(member: Rc<MemberContext>, has_come: Rc<Cell<bool>>) {
    let _turn = member.runtime.start_queue.wait(member.member_cache.work_count()).await;
    has_come.set(true);
    member.member_cache.changed.notify_one();
    let until_listed = async {
        sleep(CHECK_EVERY).await;
        while is_listing(&member) {
            sleep(CHECK_EVERY).await;
        }
    };
    timeout(LONGEST_TURN, until_listed).await.ok();
}

fn is_listing(member: &MemberContext) -> bool {
    let has_claimed = member.informer_context.claims_pending.is_closed();
    let mut informers = member.informers().into_iter().map(|informer| informer.snapshot());
    let has_listed = has_claimed && informers.all(|informer| informer.synced || informer.failing);
    member.connection_state().session().is_some() && !has_listed
}
