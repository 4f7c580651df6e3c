//! The ServiceAccount that a hub acts as on a member.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleRef, Subject};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use tokio::time::{Instant, sleep};

use super::Error;
use crate::cli::server::{Object, Objects, Server};

/// Every cluster has this namespace, so leaving has none to remove. Its UID is also the cluster's ID.
pub const NAMESPACE: &str = "kube-system";
/// On all that `join` makes. Nothing without it is reused or deleted.
const MARK: &str = "fleetcast.io/joined";
const DEFAULT_ROLE: &str = "cluster-admin";
/// How long a cluster may take to issue a token, and then to honour it.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const POLL: Duration = Duration::from_millis(200);

pub struct Account<'a> {
    /// The member, as the user who runs the command.
    pub member: &'a Server,
    pub name: &'a str,
}

pub struct Grant {
    pub role: String,
    pub token: String,
    /// The authority that the cluster tells its Pods to trust, as PEM.
    pub authority: Option<Vec<u8>>,
}

impl Account<'_> {
    /// Makes whatever is missing of the account, its binding and its token. An account keeps its role unless given one.
    pub async fn grant(&self, role: Option<&str>) -> Result<Grant, Error> {
        let bound = self.role().await?;
        let role = role.or(bound.as_deref()).unwrap_or(DEFAULT_ROLE);
        if self.member.cluster_objects::<ClusterRole>().get(role).await?.is_none() {
            return Err(Error::NoSuchRole(role.to_owned()));
        }
        let account = ServiceAccount { metadata: marked(self.name), ..ServiceAccount::default() };
        ensure(&self.member.objects(), &account).await?;
        self.bind(Some(role)).await?;
        let secret = self.token_secret().await?;
        let field = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.clone());
        let token = String::from_utf8_lossy(&field("token").unwrap_or_default()).into_owned();
        Ok(Grant { role: role.to_owned(), token, authority: field("ca.crt") })
    }

    pub async fn role(&self) -> Result<Option<String>, Error> {
        let bound = get_marked(&self.member.cluster_objects::<ClusterRoleBinding>(), self.name).await?;
        Ok(bound.map(|bound| bound.role_ref.name))
    }

    /// Gives the account this role in place of the one it has, or none.
    pub async fn bind(&self, role: Option<&str>) -> Result<(), Error> {
        let bindings = self.member.cluster_objects::<ClusterRoleBinding>();
        // The role of a binding cannot be changed.
        if let Some(bound) = get_marked(&bindings, self.name).await?
            && role != Some(bound.role_ref.name.as_str())
        {
            bindings.delete(&bound).await?;
        }
        let Some(role) = role else { return Ok(()) };
        ensure(&bindings, &self.binding(role)).await.map(drop)
    }

    /// Removes all that [`grant`](Self::grant) made.
    pub async fn revoke(&self) -> Result<(), Error> {
        self.bind(None).await?;
        delete_marked(&self.member.objects::<Secret>(), &self.token_name()).await?;
        delete_marked(&self.member.objects::<ServiceAccount>(), self.name).await
    }

    fn binding(&self, role: &str) -> ClusterRoleBinding {
        ClusterRoleBinding {
            metadata: marked(self.name),
            role_ref: RoleRef { kind: "ClusterRole".into(), name: role.into(), ..RoleRef::default() },
            subjects: Some(vec![Subject {
                kind: "ServiceAccount".into(),
                namespace: Some(NAMESPACE.into()),
                name: self.name.into(),
                api_group: None,
            }]),
        }
    }

    /// A token kept in a Secret does not expire, while clusters cap a requested one, some at a day.
    async fn token_secret(&self) -> Result<Secret, Error> {
        let secrets = self.member.objects::<Secret>();
        let mut secret = Secret { metadata: marked(&self.token_name()), ..Secret::default() };
        secret.type_ = Some("kubernetes.io/service-account-token".into());
        secret.annotations_mut().insert("kubernetes.io/service-account.name".into(), self.name.into());
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let stored = ensure(&secrets, &secret).await?;
            if stored.data.as_ref().is_some_and(|data| data.contains_key("token")) {
                return Ok(stored);
            }
            sleep(POLL).await;
        }
        Err(Error::NoToken)
    }

    fn token_name(&self) -> String {
        format!("{}-token", self.name)
    }
}

pub async fn cluster_id(member: &Server) -> Result<String, Error> {
    let namespace = member.cluster_objects::<Namespace>().get(NAMESPACE).await?;
    namespace.and_then(|namespace| namespace.uid()).ok_or_else(|| Error::NoClusterId(member.url.clone()))
}

pub fn marked(name: &str) -> ObjectMeta {
    let labels = [(MARK.to_owned(), "true".to_owned())].into();
    ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..ObjectMeta::default() }
}

pub async fn get_marked<K: Object>(objects: &Objects<K>, name: &str) -> Result<Option<K>, Error> {
    match objects.get(name).await? {
        Some(object) if !object.labels().contains_key(MARK) => {
            Err(Error::NotOurs { kind: K::kind(&()).into_owned(), name: name.to_owned() })
        }
        found => Ok(found),
    }
}

pub async fn delete_marked<K: Object>(objects: &Objects<K>, name: &str) -> Result<(), Error> {
    match get_marked(objects, name).await? {
        Some(object) => Ok(objects.delete(&object).await?),
        None => Ok(()),
    }
}

async fn ensure<K: Object>(objects: &Objects<K>, object: &K) -> Result<K, Error> {
    match get_marked(objects, &object.name_any()).await? {
        Some(stored) => Ok(stored),
        None => Ok(objects.put(object).await?),
    }
}
