//! The RBAC objects that give an account its rights on a member.

use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::account::{Account, NAMESPACE};
use super::rights::{Rights, Scope};
use super::{Error, marked};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

#[derive(Default, PartialEq)]
pub struct Bindings {
    cluster: Option<ClusterRoleBinding>,
    namespaced: Vec<RoleBinding>,
    /// Lets an account that is limited to namespaces read the cluster's ID.
    cluster_id_role: Option<Role>,
}

impl Bindings {
    pub fn granting(account: &Account<'_>, rights: &Rights) -> Self {
        let subjects = Some(vec![Subject {
            kind: "ServiceAccount".into(),
            namespace: Some(NAMESPACE.into()),
            name: account.name.into(),
            api_group: None,
        }]);
        let role = role_ref("ClusterRole", &rights.role);
        let Scope::Namespaces(namespaces) = &rights.scope else {
            let binding = ClusterRoleBinding { metadata: marked::metadata(account.name), role_ref: role, subjects };
            return Self { cluster: Some(binding), ..Self::default() };
        };
        let binding = |namespace: &str, name: &str, role_ref| RoleBinding {
            metadata: ObjectMeta { namespace: Some(namespace.to_owned()), ..marked::metadata(name) },
            role_ref,
            subjects: subjects.clone(),
        };
        let mut namespaced: Vec<_> =
            namespaces.iter().map(|namespace| binding(namespace, account.name, role.clone())).collect();
        // This binding is created last. So once the token can read the cluster's ID, the authorizer has seen the other
        // bindings too.
        let name = cluster_id_name(account);
        namespaced.push(binding(NAMESPACE, &name, role_ref("Role", &name)));
        // RBAC treats a request for a Namespace as a request in that namespace, so a Role can allow it.
        let rule = PolicyRule {
            api_groups: Some(vec![String::new()]),
            resources: Some(vec!["namespaces".into()]),
            resource_names: Some(vec![NAMESPACE.into()]),
            verbs: vec!["get".into()],
            non_resource_urls: None,
        };
        let role = Role { metadata: marked::metadata(&name), rules: Some(vec![rule]) };
        Self { cluster: None, namespaced, cluster_id_role: Some(role) }
    }

    /// Searches every namespace, to also find the bindings that an interrupted `join` left.
    pub async fn read(account: &Account<'_>) -> Result<Self, Error> {
        let member = account.member;
        let cluster_id_name = cluster_id_name(account);
        let named = marked::selector().fields(&format!("metadata.name={}", account.name));
        let mut namespaced = member.cluster_objects::<RoleBinding>().list(named).await?;
        namespaced.extend(marked::get(&member.objects(), &cluster_id_name).await?);
        Ok(Self {
            cluster: marked::get(&member.cluster_objects(), account.name).await?,
            namespaced,
            cluster_id_role: marked::get(&member.objects(), &cluster_id_name).await?,
        })
    }

    /// The role that is bound across the cluster.
    pub fn cluster_role(&self) -> Option<&str> {
        self.cluster.as_ref().map(|binding| binding.role_ref.name.as_str())
    }

    /// Replaces the account's bindings with `self`. New bindings are added before old bindings are removed, so that
    /// delivery continues meanwhile.
    pub async fn write(&self, account: &Account<'_>) -> Result<(), Error> {
        let member = account.member;
        if let Some(role) = &self.cluster_id_role {
            marked::ensure(&member.objects(), role, |stored| stored.rules == role.rules).await?;
        }
        if let Some(binding) = &self.cluster {
            let is_same = |stored: &ClusterRoleBinding| {
                stored.role_ref == binding.role_ref && stored.subjects == binding.subjects
            };
            marked::ensure(&member.cluster_objects(), binding, is_same).await?;
        }
        for binding in &self.namespaced {
            let is_same =
                |stored: &RoleBinding| stored.role_ref == binding.role_ref && stored.subjects == binding.subjects;
            marked::ensure(&member.objects_in(&binding.namespace().unwrap_or_default()), binding, is_same).await?;
        }

        let stored = Self::read(account).await?;
        if let Some(binding) = stored.cluster.filter(|_| self.cluster.is_none()) {
            member.cluster_objects().delete(&binding).await?;
        }
        let key = |binding: &RoleBinding| (binding.namespace(), binding.name_any());
        for binding in &stored.namespaced {
            if !self.namespaced.iter().any(|wanted| key(wanted) == key(binding)) {
                member.objects_in(&binding.namespace().unwrap_or_default()).delete(binding).await?;
            }
        }
        if let Some(role) = stored.cluster_id_role.filter(|_| self.cluster_id_role.is_none()) {
            member.objects().delete(&role).await?;
        }
        Ok(())
    }
}

fn cluster_id_name(account: &Account<'_>) -> String {
    format!("{}-cluster-id", account.name)
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef { api_group: RBAC_GROUP.into(), kind: kind.into(), name: name.into() }
}
