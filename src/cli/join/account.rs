//! The ServiceAccount that a hub acts as on a member.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fleetcast_actors::internal::clip_to;
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::bindings::Bindings;
use super::rights::{Rights, Scope};
use super::{Error, marked};
use crate::cli::server::Server;
use crate::messages::safe;
use crate::names;

/// Every cluster has this namespace, so leaving has none to remove. Its UID is also the cluster's ID.
pub const NAMESPACE: &str = "kube-system";
/// How long a cluster may take to issue a token, and then to honour it.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const POLL: Duration = Duration::from_millis(200);

const HUB: &str = "fleetcast.io/hub";
const HUB_NAMESPACE: &str = "fleetcast.io/hub-namespace";
const MEMBER: &str = "fleetcast.io/member";
const ROLE: &str = "fleetcast.io/role";
const NAMESPACES: &str = "fleetcast.io/namespaces";
/// The annotations that `join` puts on the ServiceAccount. Release 0.1.0 wrote none.
const ANNOTATIONS: [&str; 5] = [HUB, HUB_NAMESPACE, MEMBER, ROLE, NAMESPACES];
/// An annotation can have 256 KiB, and these are printed.
const MAX_SHOWN_BYTES: usize = 253;

pub struct Account<'a> {
    /// The member, as the user who runs the command.
    pub member: &'a Server,
    pub name: &'a str,
}

/// The MemberCluster that has an account's token.
pub struct Holder {
    /// The hub's address.
    pub hub: String,
    pub namespace: String,
    pub member: String,
}

/// What a member has of an account, apart from its token.
#[derive(Default, PartialEq)]
pub struct Stored {
    account: Option<ServiceAccount>,
    bindings: Bindings,
}

pub struct Token {
    pub value: String,
    /// The authority that the cluster tells its Pods to trust, as PEM.
    pub authority: Option<Vec<u8>>,
}

impl Holder {
    pub fn new(hub: &Server, member: &str) -> Self {
        Self { hub: without_login(&hub.url), namespace: hub.namespace.clone(), member: member.to_owned() }
    }

    /// Several hubs, and several namespaces of one, may join the same cluster under the same name. Hubs behind tunnels
    /// can share an address but not an authority, which a restored hub keeps.
    pub fn account_name(&self, hub_url: &str, hub_authorities: &[Vec<u8>]) -> String {
        let identity = json!([hub_url, hub_authorities, self.namespace, self.member]);
        names::hashed(&format!("fleetcast-{}", self.member), identity.to_string().as_bytes())
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the member {:?} in namespace {:?} of the hub {}", self.member, self.namespace, self.hub)
    }
}

impl Stored {
    pub fn exists(&self) -> bool {
        *self != Self::default()
    }

    pub fn holder(&self) -> Option<Holder> {
        let read = |key| Some(clip_to(self.annotation(key)?.to_owned(), MAX_SHOWN_BYTES));
        Some(Holder { hub: read(HUB)?, namespace: read(HUB_NAMESPACE)?, member: read(MEMBER)? })
    }

    /// The rights that `join` last gave. RoleBindings are no evidence, since a team can write those in its namespaces.
    pub fn rights(&self) -> Option<Rights> {
        let (role, scope) = match self.annotation(NAMESPACES) {
            Some(list) => (self.annotation(ROLE)?, Scope::Namespaces(list.split(',').map(str::to_owned).collect())),
            None => (self.bindings.cluster_role().or(self.annotation(ROLE))?, Scope::Cluster),
        };
        Some(Rights { role: role.to_owned(), scope })
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.account.as_ref()?.annotations().get(key).map(String::as_str)
    }
}

impl Account<'_> {
    pub async fn read(&self) -> Result<Stored, Error> {
        let account = marked::get(&self.member.objects(), self.name).await?;
        Ok(Stored { account, bindings: Bindings::read(self).await? })
    }

    /// Refuses an account that was made for another MemberCluster. Otherwise an edit of one MemberCluster would hand
    /// over, or revoke, the token of another. The hub's address may differ, as it does after a restore.
    pub async fn read_for(&self, holder: &Holder) -> Result<Stored, Error> {
        let stored = self.read().await?;
        match stored.holder() {
            Some(other) if other.namespace != holder.namespace || other.member != holder.member => {
                Err(Error::OthersAccount {
                    account: self.name.to_owned(),
                    holder: safe(&other.to_string()),
                    name: holder.member.clone(),
                    namespace: holder.namespace.clone(),
                })
            }
            _ => Ok(stored),
        }
    }

    /// Makes whatever is missing of the account and its token, and gives it these rights and no others.
    pub async fn grant(&self, holder: &Holder, rights: &Rights) -> Result<Token, Error> {
        let mut annotations = BTreeMap::from([
            (HUB.to_owned(), holder.hub.clone()),
            (HUB_NAMESPACE.to_owned(), holder.namespace.clone()),
            (MEMBER.to_owned(), holder.member.clone()),
            (ROLE.to_owned(), rights.role.clone()),
        ]);
        if rights.scope != Scope::Cluster {
            annotations.insert(NAMESPACES.to_owned(), rights.scope.namespaces().join(","));
        }
        // A token holds only names and the ServiceAccount's UID, and an RSA signature is deterministic. So without a new
        // ServiceAccount, a new Secret would get the deleted token again.
        if marked::get(&self.member.objects::<Secret>(), &self.token_name()).await?.is_none() {
            marked::delete(&self.member.objects::<ServiceAccount>(), self.name).await?;
        }
        // These come before the bindings, so that a `join` after an interrupted one does not use the defaults.
        self.annotate(&annotations).await?;
        Bindings::granting(self, rights).write(self).await?;
        let secret = self.token_secret().await?;
        let field = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.clone());
        let value = String::from_utf8_lossy(&field("token").unwrap_or_default()).into_owned();
        Ok(Token { value, authority: field("ca.crt") })
    }

    /// Undoes [`grant`](Self::grant).
    pub async fn restore(&self, before: &Stored) -> Result<(), Error> {
        before.bindings.write(self).await?;
        match &before.account {
            Some(account) => self.annotate(account.annotations()).await,
            None => {
                marked::delete(&self.member.objects::<Secret>(), &self.token_name()).await?;
                marked::delete(&self.member.objects::<ServiceAccount>(), self.name).await
            }
        }
    }

    /// Removes the token first, and the ServiceAccount last, so that `join` goes on naming an account that is half gone.
    pub async fn revoke(&self) -> Result<(), Error> {
        marked::delete(&self.member.objects::<Secret>(), &self.token_name()).await?;
        self.restore(&Stored::default()).await
    }

    pub fn token_name(&self) -> String {
        format!("{}-token", self.name)
    }

    /// Creates the ServiceAccount if it is missing, and gives it just these of [`ANNOTATIONS`].
    async fn annotate(&self, wanted: &BTreeMap<String, String>) -> Result<(), Error> {
        let accounts = self.member.objects::<ServiceAccount>();
        let mut new = ServiceAccount { metadata: marked::metadata(self.name), ..ServiceAccount::default() };
        new.annotations_mut().clone_from(wanted);
        let stored = marked::ensure(&accounts, &new, |_| true).await?;
        if ANNOTATIONS.iter().any(|key| stored.annotations().get(*key) != wanted.get(*key)) {
            let patch: Value = ANNOTATIONS.iter().map(|key| (*key, json!(wanted.get(*key)))).collect();
            accounts.merge(self.name, json!({"metadata": {"annotations": patch}})).await?;
        }
        Ok(())
    }

    /// A token kept in a Secret does not expire, while clusters cap a requested one, some at a day.
    async fn token_secret(&self) -> Result<Secret, Error> {
        let secrets = self.member.objects::<Secret>();
        let mut secret = Secret { metadata: marked::metadata(&self.token_name()), ..Secret::default() };
        secret.type_ = Some("kubernetes.io/service-account-token".into());
        secret.annotations_mut().insert("kubernetes.io/service-account.name".into(), self.name.into());
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let stored = marked::ensure(&secrets, &secret, |_| true).await?;
            if stored.data.as_ref().is_some_and(|data| data.contains_key("token")) {
                return Ok(stored);
            }
            sleep(POLL).await;
        }
        Err(Error::NoToken)
    }
}

pub async fn cluster_id(member: &Server) -> Result<String, Error> {
    let namespace = member.cluster_objects::<Namespace>().get(NAMESPACE).await?;
    namespace.and_then(|namespace| namespace.uid()).ok_or_else(|| Error::NoClusterId(member.url.clone()))
}

/// A kubeconfig's address can have a user and a password, which a member must not learn.
fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hubs_at_one_address_get_accounts_of_their_own() {
        let holder = Holder { hub: String::new(), namespace: "fleet".into(), member: "east".into() };
        let name = |authority: &[u8]| holder.account_name("https://127.0.0.1:6443", &[authority.to_vec()]);
        assert_eq!(name(b"one"), name(b"one"));
        assert_ne!(name(b"one"), name(b"two"));
    }

    #[test]
    fn a_member_is_told_the_hubs_address_without_a_login() {
        assert_eq!(without_login("https://me:secret@hub:6443/k8s"), "https://hub:6443/k8s");
        assert_eq!(without_login("https://hub/clusters/a@b"), "https://hub/clusters/a@b");
    }
}
