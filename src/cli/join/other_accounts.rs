//! Accounts on a member that this hub does not use. `join` warns about them, and `unjoin --revoke` removes them.

use fleetcast_actors::api::MemberCluster;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::ListParams;

use super::account::{self, Account, AccountOwner, NAMESPACE, StoredAccount};
use super::{ACCOUNT, Error, marked};
use crate::cli::output;
use crate::cli::server::{self, Server};
use crate::messages::{error_chain, some_of};
use crate::names;

/// Warns of each account on the member that is not `own`, and that no other MemberCluster of this hub uses.
pub async fn report(
    hub: &Server,
    member: &Server,
    own: &str,
    revoke_command: impl Fn(&str) -> String,
) -> Result<(), Error> {
    let mut others = account_names(member).await?;
    others.retain(|name| name != own);
    if others.is_empty() {
        return Ok(());
    }
    let cluster_id = account::cluster_id(member).await?;
    for name in &others {
        let stored = Account { member, name }.read().await?;
        if !matches!(
            usage(hub, &cluster_id, name, &stored).await,
            Ok(AccountUsage::Used(_) | AccountUsage::Forbidden { .. })
        ) {
            output::warn(&format!(
                "the member also has {}; if that hub is gone, revoke its token with `{}`",
                describe(name, &stored),
                revoke_command(name)
            ));
        }
    }
    Ok(())
}

/// Removes an account from the member, unless the hub is known to use the account. This also works if the hub cannot be
/// reached.
pub async fn revoke(hub: Option<&Server>, account: &Account<'_>) -> Result<(), Error> {
    let Account { member, name } = *account;
    let stored = account.read().await?;
    if !stored.exists() {
        return Err(Error::NoSuchAccount { account: name.to_owned(), found: some_of(&account_names(member).await?) });
    }
    let cluster_id = account::cluster_id(member).await?;
    if let Some(hub) = hub {
        let account = name.to_owned();
        match usage(hub, &cluster_id, name, &stored).await {
            Ok(AccountUsage::Used(user)) => {
                let namespace = user.namespace().unwrap_or_default();
                return Err(Error::AccountInUse { account, name: user.name_any(), namespace });
            }
            Ok(AccountUsage::Forbidden { namespace }) => return Err(Error::AccountMayBeInUse { account, namespace }),
            Ok(AccountUsage::Unused) => {}
            Err(error) => {
                output::hint(&format!("cannot tell whether this hub uses the account: {}", error_chain(&error)));
            }
        }
    }
    account.revoke().await?;
    output::hint(&format!("removed {}; all that it delivered stays on the member", describe(name, &stored)));
    output::report(&format!("serviceaccount/{name} revoked"));
    Ok(())
}

async fn account_names(member: &Server) -> Result<Vec<String>, Error> {
    let accounts = member.objects::<ServiceAccount>().list(marked::selector()).await?;
    Ok(accounts.iter().filter_map(|account| names::subdomain(&account.name_any()).ok()).collect())
}

enum AccountUsage {
    Used(Box<MemberCluster>),
    /// The account was made for a namespace of this hub in which the user may not list MemberClusters.
    Forbidden {
        namespace: String,
    },
    Unused,
}

async fn usage(
    hub: &Server,
    cluster_id: &str,
    account: &str,
    stored: &StoredAccount,
) -> Result<AccountUsage, server::Error> {
    let owner = stored.owner().filter(|owner| names::label(&owner.namespace).is_ok());
    // An account of release 0.1.0 does not name its namespace.
    let members = owner.as_ref().map_or_else(|| hub.cluster_objects(), |owner| hub.objects_in(&owner.namespace));
    let registered: Vec<MemberCluster> = match (members.list(ListParams::default()).await, owner) {
        (Err(error), Some(owner)) if error.code() == Some(403) && owner.hub == AccountOwner::new(hub, "").hub => {
            return Ok(AccountUsage::Forbidden { namespace: owner.namespace });
        }
        (Err(error), None) if error.is_denial() => hub.objects().list(ListParams::default()).await?,
        (listed, _) => listed?,
    };
    // If a new cluster replaces an abandoned cluster, both have the same account name. So the cluster ID must match
    // too.
    let user = registered.into_iter().find(|member| {
        member.annotations().get(ACCOUNT).is_some_and(|named| named == account)
            && member.spec.cluster_id.as_ref().is_none_or(|pinned| pinned == cluster_id)
    });
    Ok(user.map_or(AccountUsage::Unused, |user| AccountUsage::Used(Box::new(user))))
}

fn describe(name: &str, stored: &StoredAccount) -> String {
    let rights = stored.rights().map_or_else(|| "no role".to_owned(), |rights| rights.to_string());
    let owner = stored.owner().map_or_else(|| "a hub that it does not name".to_owned(), |owner| owner.to_string());
    format!("the ServiceAccount {NAMESPACE}/{name}, with {rights}, for {owner}")
}
