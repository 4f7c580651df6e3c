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

/// The account's namespace. Every cluster has it already, so `unjoin` has no namespace to remove. Its UID is also the
/// cluster's ID.
pub const NAMESPACE: &str = "kube-system";
/// How long a cluster may take to issue a token.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

const HUB: &str = "fleetcast.io/hub";
const HUB_NAMESPACE: &str = "fleetcast.io/hub-namespace";
const MEMBER: &str = "fleetcast.io/member";
const ROLE: &str = "fleetcast.io/role";
const NAMESPACES: &str = "fleetcast.io/namespaces";
/// The annotations that `join` puts on the ServiceAccount. Release 0.1.0 wrote none.
const ANNOTATIONS: [&str; 5] = [HUB, HUB_NAMESPACE, MEMBER, ROLE, NAMESPACES];
/// Limits the annotation values that are printed. An annotation can have 256 KiB.
const MAX_SHOWN_BYTES: usize = 253;

pub struct Account<'a> {
    /// A connection to the member, with the credentials of the user who runs the command.
    pub member: &'a Server,
    pub name: &'a str,
}

/// Identifies the MemberCluster that an account was made for.
pub struct AccountOwner {
    /// The hub's address.
    pub hub: String,
    pub namespace: String,
    pub member: String,
}

/// An account's objects on the member, except for its token Secret.
#[derive(Default, PartialEq)]
pub struct StoredAccount {
    account: Option<ServiceAccount>,
    bindings: Bindings,
}

pub struct Token {
    pub value: String,
    /// The authority that the cluster tells its Pods to trust, as PEM.
    pub authority: Option<Vec<u8>>,
}

impl AccountOwner {
    pub fn new(hub: &Server, member: &str) -> Self {
        Self { hub: without_login(&hub.url), namespace: hub.namespace.clone(), member: member.to_owned() }
    }

    /// Several hubs, or several namespaces of one hub, may join a cluster under the same member name. Each needs its
    /// own account. The hash includes the hub's certificate authority, because hubs behind tunnels can share an
    /// address. A restored hub keeps its authority, and so gets the same name.
    pub fn account_name(&self, hub_url: &str, hub_authorities: &[Vec<u8>]) -> String {
        let identity = json!([hub_url, hub_authorities, self.namespace, self.member]);
        names::hashed(&format!("fleetcast-{}", self.member), identity.to_string().as_bytes())
    }
}

impl fmt::Display for AccountOwner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the member {:?} in namespace {:?} of the hub {}", self.member, self.namespace, self.hub)
    }
}

impl StoredAccount {
    pub fn exists(&self) -> bool {
        *self != Self::default()
    }

    pub fn owner(&self) -> Option<AccountOwner> {
        let read = |key| Some(clip_to(self.annotation(key)?.to_owned(), MAX_SHOWN_BYTES));
        Some(AccountOwner { hub: read(HUB)?, namespace: read(HUB_NAMESPACE)?, member: read(MEMBER)? })
    }

    /// The rights that `join` last granted. RoleBindings are not consulted, because a team can write RoleBindings in
    /// its own namespaces.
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
    pub async fn read(&self) -> Result<StoredAccount, Error> {
        let account = marked::get(&self.member.objects(), self.name).await?;
        Ok(StoredAccount { account, bindings: Bindings::read(self).await? })
    }

    /// Reads the account, and fails if it was made for another MemberCluster. Otherwise an edit of one MemberCluster
    /// could take over or revoke the token of another. The hub's address is not compared, because a restore can change
    /// it.
    pub async fn read_for(&self, owner: &AccountOwner) -> Result<StoredAccount, Error> {
        let stored = self.read().await?;
        match stored.owner() {
            Some(other) if other.namespace != owner.namespace || other.member != owner.member => {
                Err(Error::OthersAccount {
                    account: self.name.to_owned(),
                    owner: safe(&other.to_string()),
                    name: owner.member.clone(),
                    namespace: owner.namespace.clone(),
                })
            }
            _ => Ok(stored),
        }
    }

    /// Creates the account and its token if they are missing, and gives the account exactly these rights.
    pub async fn grant(&self, owner: &AccountOwner, rights: &Rights) -> Result<Token, Error> {
        let mut annotations = BTreeMap::from([
            (HUB.to_owned(), owner.hub.clone()),
            (HUB_NAMESPACE.to_owned(), owner.namespace.clone()),
            (MEMBER.to_owned(), owner.member.clone()),
            (ROLE.to_owned(), rights.role.clone()),
        ]);
        if rights.scope != Scope::Cluster {
            annotations.insert(NAMESPACES.to_owned(), rights.scope.namespaces().join(","));
        }
        // If the token Secret was deleted, replace the ServiceAccount too. Otherwise the new Secret would get the
        // deleted token again: a token holds only names and the ServiceAccount's UID, and an RSA signature is
        // deterministic.
        if marked::get(&self.member.objects::<Secret>(), &self.token_name()).await?.is_none() {
            marked::delete(&self.member.objects::<ServiceAccount>(), self.name).await?;
        }
        // Write the annotations before the bindings. If this `join` is interrupted, the next `join` then finds the
        // chosen rights and does not fall back to the defaults.
        self.annotate(&annotations).await?;
        Bindings::granting(self, rights).write(self).await?;
        let secret = self.token_secret().await?;
        let field = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.clone());
        let value = String::from_utf8_lossy(&field("token").unwrap_or_default()).into_owned();
        Ok(Token { value, authority: field("ca.crt") })
    }

    /// Undoes [`grant`](Self::grant).
    pub async fn restore(&self, before: &StoredAccount) -> Result<(), Error> {
        before.bindings.write(self).await?;
        match &before.account {
            Some(account) => self.annotate(account.annotations()).await,
            None => {
                marked::delete(&self.member.objects::<Secret>(), &self.token_name()).await?;
                marked::delete(&self.member.objects::<ServiceAccount>(), self.name).await
            }
        }
    }

    /// Deletes the token first and the ServiceAccount last. So if this is interrupted, `join` still finds and reports
    /// the account.
    pub async fn revoke(&self) -> Result<(), Error> {
        marked::delete(&self.member.objects::<Secret>(), &self.token_name()).await?;
        self.restore(&StoredAccount::default()).await
    }

    pub fn token_name(&self) -> String {
        format!("{}-token", self.name)
    }

    /// Creates the ServiceAccount if it is missing. Sets each of [`ANNOTATIONS`] to its value in `wanted`, or removes
    /// it.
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

    /// Creates the token Secret and waits for the token. A token in a Secret does not expire. A token from a
    /// TokenRequest does, and some clusters limit it to a day.
    async fn token_secret(&self) -> Result<Secret, Error> {
        let secrets = self.member.objects::<Secret>();
        let mut secret = Secret { metadata: marked::metadata(&self.token_name()), ..Secret::default() };
        secret.type_ = Some("kubernetes.io/service-account-token".into());
        secret.annotations_mut().insert("kubernetes.io/service-account.name".into(), self.name.into());
        let deadline = Instant::now() + TOKEN_TIMEOUT;
        while Instant::now() < deadline {
            let stored = marked::ensure(&secrets, &secret, |_| true).await?;
            if stored.data.as_ref().is_some_and(|data| data.contains_key("token")) {
                return Ok(stored);
            }
            sleep(POLL_INTERVAL).await;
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
    fn two_hubs_at_the_same_address_get_different_accounts() {
        let owner = AccountOwner { hub: String::new(), namespace: "fleet".into(), member: "east".into() };
        let name = |authority: &[u8]| owner.account_name("https://127.0.0.1:6443", &[authority.to_vec()]);
        assert_eq!(name(b"one"), name(b"one"));
        assert_ne!(name(b"one"), name(b"two"));
    }

    #[test]
    fn a_member_is_told_the_hubs_address_without_a_login() {
        assert_eq!(without_login("https://me:secret@hub:6443/k8s"), "https://hub:6443/k8s");
        assert_eq!(without_login("https://hub/clusters/a@b"), "https://hub/clusters/a@b");
    }
}
