//! The accounts on a member that this hub does not use: `join` names them, and `unjoin --revoke` removes one.

use fleetcast_actors::api::MemberCluster;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::ListParams;

use super::account::{self, Account, NAMESPACE, Stored};
use super::{ACCOUNT, Error, marked};
use crate::cli::output;
use crate::cli::server::{self, Server};
use crate::messages::{causes, some_of};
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
    // For a user who may not list MemberClusters, every other account is named.
    let registered = member_clusters(hub).await.unwrap_or_default();
    for name in &others {
        let stored = Account { member, name }.read().await?;
        if user_of(&registered, &cluster_id, name, &stored).is_none() {
            output::warn(&format!(
                "the member also has {}; if that hub is gone, revoke its token with `{}`",
                describe(name, &stored),
                revoke_command(name)
            ));
        }
    }
    Ok(())
}

/// Removes an account from the member, unless the hub says that it uses the account. The hub may be lost.
pub async fn revoke(hub: Option<&Server>, account: &Account<'_>) -> Result<(), Error> {
    let Account { member, name } = *account;
    let stored = account.read().await?;
    if !stored.exists() {
        return Err(Error::NoSuchAccount { account: name.to_owned(), found: some_of(&account_names(member).await?) });
    }
    let cluster_id = account::cluster_id(member).await?;
    let registered = match hub {
        Some(hub) => member_clusters(hub).await.unwrap_or_else(|error| {
            output::hint(&format!("cannot tell whether this hub uses the account: {}", causes(&error)));
            Vec::new()
        }),
        None => Vec::new(),
    };
    if let Some(user) = user_of(&registered, &cluster_id, name, &stored) {
        let namespace = user.namespace().unwrap_or_default();
        return Err(Error::AccountInUse { account: name.to_owned(), name: user.name_any(), namespace });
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

/// Those of every namespace, or of the one namespace for a user who may list no others.
async fn member_clusters(hub: &Server) -> Result<Vec<MemberCluster>, server::Error> {
    match hub.cluster_objects().list(ListParams::default()).await {
        Err(error) if error.is_denial() => hub.objects().list(ListParams::default()).await,
        all => all,
    }
}

/// A cluster that is joined in place of an abandoned one gets the same account name, so the cluster's ID must match too.
fn user_of<'a>(
    registered: &'a [MemberCluster],
    cluster_id: &str,
    account: &str,
    stored: &Stored,
) -> Option<&'a MemberCluster> {
    let holder = stored.holder();
    registered.iter().find(|member| {
        member.annotations().get(ACCOUNT).is_some_and(|named| named == account)
            && member.spec.cluster_id.as_ref().is_none_or(|pinned| pinned == cluster_id)
            && holder.as_ref().is_none_or(|holder| member.metadata.namespace.as_ref() == Some(&holder.namespace))
    })
}

fn describe(name: &str, stored: &Stored) -> String {
    let rights = stored.rights().map_or_else(|| "no role".to_owned(), |rights| rights.to_string());
    let holder = stored.holder().map_or_else(|| "a hub that it does not name".to_owned(), |holder| holder.to_string());
    format!("the ServiceAccount {NAMESPACE}/{name}, with {rights}, for {holder}")
}
