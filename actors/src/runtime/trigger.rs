//! Wake-ups that cannot pile up. actix mailboxes are unbounded, so a wake-up carries no data and is sent once.

use std::{cell::Cell, sync::Arc};

use actix::{Message, Recipient};
use futures::Stream;
use tokio::sync::Notify;

/// Says only that something changed. The actor reads what did.
pub(crate) struct Wake;

impl Message for Wake {
    type Result = ();
}

/// Keeps at most one [`Wake`] in a mailbox.
pub(crate) struct Trigger {
    rung: Cell<bool>,
    actor: Recipient<Wake>,
}

impl Trigger {
    pub fn new(actor: Recipient<Wake>) -> Self {
        Self { rung: Cell::new(false), actor }
    }

    pub fn fire(&self) {
        if !self.rung.replace(true) {
            self.actor.do_send(Wake);
        }
    }

    /// The actor calls this as it handles the [`Wake`].
    pub fn acknowledge(&self) {
        self.rung.set(false);
    }
}

/// A [`Wake`] for each burst of `notify_one` calls, which may come from any thread. It never ends.
pub(crate) fn notifications(notify: Arc<Notify>) -> impl Stream<Item = Wake> {
    futures::stream::unfold(notify, |notify| async {
        notify.notified().await;
        Some((Wake, notify))
    })
}
