//! The Work actor's answer to an informer's [`Consult`](crate::informer::Consult): keep this object in full?
//!
//! An informer asks only about objects that the Work has claimed. The Work keeps those that it owns. It needs any other
//! object whole only to adopt or share it, and fetches it for that.

use std::cell::RefCell;

use super::actor::WorkShared;
use crate::{
    informer::Retention,
    object::{
        identity::{Kind, fingerprint},
        metadata::Metadata,
    },
};

/// What the answer needs to know beyond the object's own marks. A running pass keeps it up to date.
#[derive(Default)]
pub(super) struct RetentionFilter {
    /// The fingerprints of the UIDs of objects that the Work owns although someone has removed or replaced its mark.
    unmarked_uids: RefCell<Vec<u64>>,
}

impl RetentionFilter {
    pub fn add_unmarked(&self, uid: &str) {
        self.unmarked_uids.borrow_mut().push(fingerprint(uid));
    }

    pub fn remove_unmarked(&self, uid: &str) {
        self.unmarked_uids.borrow_mut().retain(|unmarked| *unmarked != fingerprint(uid));
    }
}

impl WorkShared {
    pub fn retention_of(&self, kind: &Kind, object: &Metadata) -> Retention {
        let owner = self.member().runtime.policy.marks.true_owner(kind, object);
        let is_ours = owner.is_some_and(|owner| *owner == *self.owner)
            || self.retention.unmarked_uids.borrow().contains(&fingerprint(object.uid()));
        if is_ours { Retention::Keep } else { Retention::MetadataOnly }
    }
}
