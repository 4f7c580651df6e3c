//! Wake-ups that cannot pile up. actix mailboxes are unbounded, so a wake-up says at most which subjects to look at
//! again, and no second wake-up is sent while the first is unread.

use std::{cell::Cell, sync::Arc};

use actix::{Message, Recipient};
use futures::Stream;
use tokio::sync::Notify;

/// Says only that something has changed. The actor then reads the current state.
pub(crate) struct Wake;

impl Message for Wake {
    type Result = ();
}

/// With more subjects than this, an actor looks at everything.
const MAX_SUBJECTS: usize = 16;

/// What has changed since an actor last asked.
#[derive(Default)]
pub(crate) enum Changed<T> {
    #[default]
    Nothing,
    Only(Vec<T>),
    Anything,
}

impl<T: PartialEq> Changed<T> {
    pub fn add(&mut self, subject: T) {
        match self {
            Self::Nothing => *self = Self::Only(vec![subject]),
            Self::Only(subjects) if subjects.contains(&subject) => {}
            Self::Only(subjects) if subjects.len() < MAX_SUBJECTS => subjects.push(subject),
            Self::Only(_) | Self::Anything => *self = Self::Anything,
        }
    }
}

/// Keeps at most one [`Wake`] in a mailbox.
pub(crate) struct Trigger {
    is_pending: Cell<bool>,
    changed: Cell<Changed<u64>>,
    actor: Recipient<Wake>,
}

impl Trigger {
    pub fn new(actor: Recipient<Wake>) -> Self {
        Self { is_pending: Cell::new(false), changed: Cell::default(), actor }
    }

    pub fn fire(&self) {
        self.changed.set(Changed::Anything);
        self.send();
    }

    /// For a change of only the subject with this fingerprint.
    pub fn fire_for(&self, subject: u64) {
        let mut changed = self.changed.take();
        changed.add(subject);
        self.changed.set(changed);
        self.send();
    }

    pub fn take_changed(&self) -> Changed<u64> {
        self.changed.take()
    }

    /// Wakes the actor for what has been noted already.
    pub(super) fn send(&self) {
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
