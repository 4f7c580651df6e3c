//! A spec that the host has submitted, and what it comes to on its member.

use std::sync::Arc;

use super::{InProcessError, check_name};
use crate::{
    api::{Dependency, MAX_DEPENDENCIES, WorkSpec, WorkTemplate, names::is_dns_label},
    hub_api::MemberSource,
    rules::{
        manifest::{Manifest, Spec, content::WrittenManifests, render::render},
        values::ValuesSecrets,
    },
};

pub(super) enum Submitted {
    Fixed(Arc<Spec>),
    /// The manifests depend on the member's labels and values.
    WithValues(Box<WithValues>),
}

pub(super) struct WithValues {
    /// Its `manifests` field is empty.
    template: WorkTemplate,
    written: WrittenManifests,
}

impl Submitted {
    /// Refuses what the CRD's schema would refuse. An invalid manifest or a missing value is reported in the status.
    pub fn parse(WorkSpec { cluster, mut template, pinned }: WorkSpec) -> Result<Self, InProcessError> {
        check_name(&cluster)?;
        let refuse = |why: &str| Err(InProcessError::Spec(why.to_owned()));
        if !template.manifests_from.is_empty() {
            return refuse("manifestsFrom needs a hub with Secrets; give the manifests inline");
        }
        if !template.values_from.is_empty() || pinned.is_some() {
            return refuse("valuesFrom and pinned need a hub with Secrets and WorkSets; give the values inline");
        }
        if template.default_namespace.as_deref().is_some_and(|namespace| !is_dns_label(namespace)) {
            return refuse("defaultNamespace must be at most 63 lower-case letters, digits and dashes");
        }
        if template.depends_on.len() > MAX_DEPENDENCIES {
            return refuse(&format!("dependsOn has more than {MAX_DEPENDENCIES} entries"));
        }
        for dependency in &template.depends_on {
            match dependency {
                Dependency::Work(work) => check_name(work)?,
                Dependency::WorkSet(_) => return refuse("this hub has no WorkSets; name a Work in dependsOn"),
            }
        }
        let inline = std::mem::take(&mut template.manifests);
        let manifests: Vec<_> = inline.iter().map(|manifest| Manifest::parse(&manifest.to_string())).collect();
        let spec = Spec::new(&template, Ok(manifests.clone()));
        match &spec.manifests {
            Err(why) => refuse(why),
            Ok(_) if template.has_values() => {
                Ok(Self::WithValues(WithValues { template, written: WrittenManifests::inline(manifests) }.into()))
            }
            Ok(_) => Ok(Self::Fixed(Arc::new(spec))),
        }
    }

    pub fn spec_on(&self, member: Option<&MemberSource>) -> Arc<Spec> {
        let WithValues { template, written } = match self {
            Self::Fixed(spec) => return spec.clone(),
            Self::WithValues(with_values) => &**with_values,
        };
        let member = member.ok_or_else(|| "its values need its member; add that".to_owned());
        let bindings = member.and_then(|member| member.bindings(template, [], &ValuesSecrets::new()));
        let rendered = bindings.and_then(|bindings| render(template, written.clone(), Some(&bindings)));
        Arc::new(Spec::of_rendered(template, rendered))
    }
}
