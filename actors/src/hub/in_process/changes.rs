//! Tells a host which Works have a new status. What it has not read yet is bounded by Works, not by changes.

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
    /// Its status, or `None` if the Work has gone.
    pub status: Option<WorkStatus>,
}

#[derive(Default)]
pub(super) struct Listener {
    unread: BTreeSet<String>,
    /// The Works that the reader has heard of, and so must hear the end of.
    known: HashSet<String>,
    /// The names are read in rotation, so that a busy Work starves no other.
    last_read: String,
    pub reader: Option<Waker>,
}

impl Listener {
    pub fn note(&mut self, work: &str, exists: bool) {
        if exists || self.known.contains(work) {
            self.unread.insert(work.to_owned());
            self.reader.take().into_iter().for_each(Waker::wake);
        } else {
            self.unread.remove(work);
        }
    }

    /// `read` gives `None` for a Work that has gone, and `Some(None)` for one whose status is not current.
    pub fn next(&mut self, read: impl Fn(&str) -> Option<Option<WorkStatus>>) -> Option<StatusChange> {
        loop {
            let mut later = self.unread.range::<str, _>((Bound::Excluded(&*self.last_read), Bound::Unbounded));
            let work = later.next().or(self.unread.first())?.clone();
            self.unread.remove(&work);
            self.last_read.clone_from(&work);
            let status = read(&work);
            match status {
                Some(None) => continue,
                Some(Some(_)) => self.known.insert(work.clone()),
                None => self.known.remove(&work),
            };
            return Some(StatusChange { work, status: status.flatten() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reader_hears_each_work_once_and_the_end_only_of_those_that_it_knew() {
        let mut listener = Listener::default();
        listener.note("known", true);
        assert!(listener.next(|_| Some(Some(WorkStatus::default()))).is_some());
        for round in 0..1000 {
            listener.note("busy", true);
            listener.note(&format!("brief-{round}"), true);
            listener.note(&format!("brief-{round}"), false);
        }
        listener.note("known", false);
        let read = |work: &str| (work == "busy").then(|| Some(WorkStatus::default()));
        let heard: Vec<_> =
            std::iter::from_fn(|| listener.next(read)).map(|change| (change.work, change.status.is_some())).collect();
        assert_eq!(heard, [("busy".to_owned(), true), ("known".to_owned(), false)]);
    }
}
