//! The kinds that a Work may have created. They are stored on the hub first, so that no object can leak.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inventory::{Inventory, Listed},
    pass::{Halt, Pass},
    tend::Subject,
};
use crate::{
    boundary::{HubError, WorkSource},
    rules::identity::Kind,
};

/// Kinds that the member will not show, and why.
pub(super) type Forbidden = BTreeMap<Kind, String>;

/// The kinds that we recorded last and the revision of that, until the hub's watch shows it.
#[derive(Default)]
pub(super) struct Intent(Option<(u64, Vec<Kind>)>);

impl Intent {
    pub fn catch_up(&mut self, source: &WorkSource) {
        self.0.take_if(|(revision, _)| *revision <= source.record.revision);
    }

    pub fn kinds<'a>(&'a self, source: &'a WorkSource) -> &'a [Kind] {
        self.0.as_ref().map_or(&source.kinds, |(_, kinds)| kinds)
    }

    pub fn is_held(&self, source: &WorkSource) -> bool {
        source.record.held || self.0.is_some()
    }

    /// Of the kinds that are new. Recording one would hold up the Work's deletion for a search that cannot be made.
    /// None if that is not known yet.
    pub async fn forbidden(&self, pass: &Pass<'_>, inventory: &mut Inventory) -> Result<Option<Forbidden>, Halt> {
        let mut asked: BTreeSet<Kind> = self.kinds(pass.source).iter().cloned().collect();
        let mut forbidden = Forbidden::new();
        for Listed { identity, claim, memory, .. } in &mut inventory.listed {
            let Some(claim) = claim.as_ref().filter(|_| memory.uid.is_none() && asked.insert(identity.kind.clone()))
            else {
                continue;
            };
            match pass.look(&mut Subject { identity, informer: &claim.informer, memory }).await {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(None),
                Err(miss) => drop(forbidden.insert(identity.kind.clone(), miss.into_message()?)),
            }
        }
        Ok(Some(forbidden))
    }

    /// Makes the hub hold the Work, and know every kind that it may create. With `shrink`, it forgets the others.
    pub async fn record(
        &mut self,
        pass: &Pass<'_>,
        inventory: &Inventory,
        forbidden: &Forbidden,
        shrink: bool,
    ) -> Result<(), HubError> {
        let recorded = self.kinds(pass.source);
        let mut kinds: Vec<Kind> = inventory.kinds.iter().map(|in_use| in_use.kind.clone()).collect();
        kinds.dedup();
        kinds.retain(|kind| !forbidden.contains_key(kind));
        let known = if shrink { kinds == recorded } else { kinds.iter().all(|kind| recorded.contains(kind)) };
        if !(self.is_held(pass.source) && known) {
            self.0 = Some((pass.site.hub.record_intent(pass.source, &kinds).await?, kinds));
        }
        Ok(())
    }
}
