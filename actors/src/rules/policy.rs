//! What a hub and an embedder tell the actors about marks and kinds.

use super::{
    dialect::HubDialect,
    kind_policy::KindPolicies,
    kind_rules::RulesByKind,
    manifest::{
        Manifest, Spec,
        desired::{Desired, ManifestError},
        options::OnSuspend,
    },
    marks::Marks,
    suspend::{self, Suspender},
};
use crate::object::{
    Live,
    identity::{Identity, Kind},
};

pub(crate) struct Policy {
    pub field_manager: String,
    pub suspend_key: String,
    pub marks: Box<dyn Marks>,
    pub dialect: Box<dyn HubDialect>,
    /// Whether pruning keeps what holds data, what other tools would keep, what Pods or other Works use, and what the
    /// Work has no record of. It is off for a hub whose contract is to delete at once.
    pub protects_data: bool,
    pub kinds: RulesByKind,
}

impl Policy {
    /// `autoscaled` says that an autoscaler in the same Work targets the object.
    pub fn desired(
        &self,
        manifest: &Manifest,
        identity: &Identity,
        spec: &Spec,
        autoscaled: bool,
    ) -> Result<Desired, ManifestError> {
        let mut desired = Desired::prepare(manifest, identity, spec, &self.suspend_key, |body, options| {
            self.dialect.adjust(body, options);
            if autoscaled {
                options.ignore_replicas();
            }
        })?;
        suspend::remove_traces(&mut desired.body, &identity.kind);
        Ok(desired)
    }

    pub fn suspender<'a>(
        &'a self,
        policies: &'a KindPolicies,
        kind: &'a Kind,
        option: OnSuspend,
        live: Option<&'a Live>,
    ) -> Suspender<'a> {
        // The annotation would suspend every Work on that member, perhaps even the manager that has to resume them.
        let option = if kind.as_str() == "MemberCluster.fleetcast.io" { OnSuspend::Ignore } else { option };
        Suspender {
            rules: &self.kinds,
            policies,
            marks: &*self.marks,
            suspend_key: &self.suspend_key,
            kind,
            option,
            writers: live,
        }
    }
}

#[cfg(test)]
impl Policy {
    pub fn sample() -> Self {
        Self {
            field_manager: "fleetcast".into(),
            suspend_key: crate::api::annotations::SUSPENDED.into(),
            marks: Box::new(super::marks::SealedMarks { hub_id: "hub".into() }),
            dialect: Box::new(super::dialect::NativeDialect),
            protects_data: true,
            kinds: RulesByKind::default(),
        }
    }
}
