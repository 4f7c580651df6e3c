//! Tells the host which Works have a new status. The backlog is bounded by the number of Works, and not of changes.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Bound,
    task::Waker,
};

use crate::api::WorkStatus;

/// An item of [`InProcessHub::status_changes`](super::InProcessHub::status_changes).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatusChange {
    /// The Work's name.
    pub work: String,
    /// The Work's status, or `None` if the Work has gone.
    pub status: Option<WorkStatus>,
}

pub(super) enum StatusLookup {
    Current(WorkStatus),
    /// The runtime has not reported on the Work's latest change.
    Outdated,
    WorkGone,
}

#[derive(Default)]
pub(super) struct StatusListener {
    unread: BTreeSet<String>,
    /// The Works whose status the reader has received. Only their deletions are reported.
    known: HashSet<String>,
    /// The names are read in rotation, so that a busy Work starves no other.
    last_read: String,
    pub reader: Option<Waker>,
}

impl StatusListener {
    pub fn note_status(&mut self, work: &str) {
        self.mark_unread(work);
    }

    pub fn note_removal(&mut self, work: &str) {
        if self.known.contains(work) {
            self.mark_unread(work);
        } else {
            self.unread.remove(work);
        }
    }

    fn mark_unread(&mut self, work: &str) {
        self.unread.insert(work.to_owned());
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    pub fn next(&mut self, look_up: impl Fn(&str) -> StatusLookup) -> Option<StatusChange> {
        loop {
            let mut later = self.unread.range::<str, _>((Bound::Excluded(&*self.last_read), Bound::Unbounded));
            let work = later.next().or(self.unread.first())?.clone();
            self.unread.remove(&work);
            self.last_read.clone_from(&work);
            match look_up(&work) {
                StatusLookup::Outdated => {}
                StatusLookup::Current(status) => {
                    self.known.insert(work.clone());
                    return Some(StatusChange { work, status: Some(status) });
                }
                StatusLookup::WorkGone => {
                    self.known.remove(&work);
                    return Some(StatusChange { work, status: None });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_gets_each_work_once_and_only_the_deletions_of_works_that_it_saw() {
        let mut listener = StatusListener::default();
        let current = || StatusLookup::Current(WorkStatus::default());
        listener.note_status("known");
        assert!(listener.next(|_| current()).is_some());
        for round in 0..1000 {
            listener.note_status("busy");
            listener.note_status(&format!("brief-{round}"));
            listener.note_removal(&format!("brief-{round}"));
        }
        listener.note_removal("known");
        let read = |work: &str| if work == "busy" { current() } else { StatusLookup::WorkGone };
        let received: Vec<_> =
            std::iter::from_fn(|| listener.next(read)).map(|change| (change.work, change.status.is_some())).collect();
        assert_eq!(received, [("busy".to_owned(), true), ("known".to_owned(), false)]);
    }
}
