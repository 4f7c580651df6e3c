//! Wake-ups that cannot pile up. actix mailboxes are unbounded, so a wake-up carries no data, and no second wake-up is
//! sent while the first is unread.

use std::{cell::Cell, sync::Arc};

use actix::{Message, Recipient};
use futures::Stream;
use tokio::sync::Notify;

/// Says only that something has changed. The actor then reads the current state.
pub(crate) struct Wake;

impl Message for Wake {
    type Result = ();
}

/// Keeps at most one [`Wake`] in a mailbox.
pub(crate) struct Trigger {
    is_pending: Cell<bool>,
    actor: Recipient<Wake>,
}

impl Trigger {
    pub fn new(actor: Recipient<Wake>) -> Self {
        Self { is_pending: Cell::new(false), actor }
    }

    pub fn fire(&self) {
        if !self.is_pending.replace(true) {
            self.actor.do_send(Wake);
        }
    }

    /// The actor calls this when it handles the [`Wake`], so that the next [`Self::fire`] sends another.
    pub fn acknowledge(&self) {
        self.is_pending.set(false);
    }
}

/// An endless stream with one [`Wake`] for each burst of `notify_one` calls. The calls may come from any thread.
pub(crate) fn notifications(notify: Arc<Notify>) -> impl Stream<Item = Wake> {
    futures::stream::unfold(notify, |notify| async {
        notify.notified().await;
        Some((Wake, notify))
    })
}
