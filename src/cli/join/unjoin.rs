//! `fleetcast unjoin`.

use clap::builder::Resettable;
use fleetcast_actors::api::{MemberCluster, annotations};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use serde_json::json;

use super::account::{self, Account, AccountOwner, NAMESPACE};
use super::remove_works::{Deadline, Objects, Removal, refuse_to_lift_a_halt};
use super::rights::Scope;
use super::stranded::Coverage;
use super::{Error, MemberArgs, account_of, confirm_cluster, connect, marked, other_accounts, works_of};
use crate::cli::delivery::owner_title;
use crate::cli::server::Server;
use crate::cli::wait::{self, WaitArgs};
use crate::cli::{Outcome, output};
use crate::connection::ConnectionArgs;
use crate::messages::some_of;
use crate::names;

/// Keeps a deleted MemberCluster until its token is revoked, because the MemberCluster holds the account's name.
const FINALIZER: &str = "fleetcast.io/unjoin";
/// The most attempts to change the finalizers. A write by the manager can make an attempt conflict.
const MAX_ATTEMPTS: u32 = 10;

#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| {
    timeout.requires(Resettable::Reset).help("How long --keep, --drain and --wait wait, such as 90s or 1h30m")
}))]
pub struct UnjoinArgs {
    #[command(flatten)]
    member: MemberArgs,
    /// Delete the member's Works from the hub, and leave their objects on the member
    #[arg(long, group = "how")]
    keep: bool,
    /// Delete the member's Works from the hub, and their objects from the member
    #[arg(long, group = "how")]
    drain: bool,
    /// The member is gone for good: leave whatever is on it, the hub's token too, and do not try to reach it
    #[arg(long, group = "how")]
    abandon: bool,
    /// Only remove this account, which a lost hub or --abandon left on the member, and change nothing on the hub
    #[arg(long, group = "how", value_name = "ACCOUNT", value_parser = names::subdomain)]
    revoke: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// The MemberCluster is removed last, so that an interrupted command can be run again.
pub async fn unjoin(args: UnjoinArgs) -> Outcome {
    if let Some(name) = &args.revoke {
        let member = connect(args.member.config(&args.connection.cluster)?).await?;
        let hub = async { Server::new(args.connection.config().ok()?).await.ok() }.await;
        return Ok(other_accounts::revoke(hub.as_ref(), &Account { member: &member, name }).await?);
    }
    let hub = Server::new(args.connection.config()?).await?;
    let members = hub.objects::<MemberCluster>();
    let name = &args.member.name;
    let missing = || Error::NoSuchMember { name: name.clone(), namespace: hub.namespace.clone() };
    let registered = members.get(name).await?.ok_or_else(missing)?;
    let account = account_of(&registered)?;
    if args.abandon {
        if registered.metadata.deletion_timestamp.is_none() {
            refuse_to_lift_a_halt(&hub, &works_of(&hub, name).await?).await?;
        }
        output::warn(&format!(
            "the token of ServiceAccount {NAMESPACE}/{account} stays valid, and all that was delivered stays on the \
             member; if the member comes back, revoke the token with `{}`",
            args.member.revoke_command(&args.connection.cluster, &account)
        ));
        members.merge(name, json!({"metadata": {"annotations": {annotations::ABANDON: "true"}}})).await?;
    } else {
        args.remove_works_and_account(&hub, &registered, &account).await?;
    }
    marked::delete(&hub.objects::<Secret>(), &account).await?;
    members.delete(&registered).await?;
    edit_finalizers(&hub, &registered, |finalizers| finalizers.retain(|finalizer| finalizer != FINALIZER)).await?;
    output::report(&format!("membercluster/{name} unjoined"));
    Ok(args.wait.until_member(&hub, &registered, wait::left).await?)
}

impl UnjoinArgs {
    /// Removes the member's Works while the hub's token is still valid, and then revokes the account.
    async fn remove_works_and_account(
        &self,
        hub: &Server,
        registered: &MemberCluster,
        account: &str,
    ) -> Result<(), Error> {
        let name = &self.member.name;
        let works = works_of(hub, name).await?;
        if !works.is_empty() && !self.keep && !self.drain {
            let titles: Vec<String> = works.iter().map(owner_title).collect();
            return Err(Error::InUse { name: name.clone(), works: some_of(&titles) });
        }
        if registered.metadata.deletion_timestamp.is_none() {
            refuse_to_lift_a_halt(hub, &works).await?;
        }
        let member = connect(self.member.config(&self.connection.cluster)?).await?;
        confirm_cluster(registered, &account::cluster_id(&member).await?, &member.url)?;
        let account = Account { member: &member, name: account };
        let stored = account.read_for(&AccountOwner::new(hub, name)).await?;
        if !works.is_empty() {
            let objects = if self.keep { Objects::Keep } else { Objects::Delete };
            let role = match stored.rights().and_then(|rights| names::path_segment(&rights.role).ok()) {
                Some(role) => member.cluster_objects::<ClusterRole>().get(&role).await?,
                None => None,
            };
            let coverage = Coverage::new(&member, Scope::of(&registered.spec.namespaces), role);
            let mut removal = Removal { hub, registered, objects, coverage };
            removal.check(&works).await?;
            let deadline = Deadline::after(self.wait.timeout());
            if self.keep {
                removal.protect_objects(deadline).await?;
            }
            self.add_finalizer(hub, registered, account.name).await?;
            removal.run(deadline).await?;
        }
        account.revoke().await?;
        output::hint(&format!("the token of ServiceAccount {NAMESPACE}/{} is revoked", account.name));
        Ok(())
    }

    async fn add_finalizer(&self, hub: &Server, registered: &MemberCluster, account: &str) -> Result<(), Error> {
        let has_finalizer = |finalizers: &[String]| finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        if has_finalizer(registered.finalizers()) {
            return Ok(());
        }
        // An object that is being deleted takes no new finalizer.
        if registered.metadata.deletion_timestamp.is_some() {
            output::hint(&format!(
                "the MemberCluster goes with its last Work; if this command stops before then, \
                 revoke the token with `{}`, and delete the hub's Secret {account}",
                self.member.revoke_command(&self.connection.cluster, account)
            ));
            return Ok(());
        }
        let add = |finalizers: &mut Vec<String>| {
            if !has_finalizer(finalizers) {
                finalizers.push(FINALIZER.to_owned());
            }
        };
        edit_finalizers(hub, registered, add).await
    }
}

async fn edit_finalizers(hub: &Server, member: &MemberCluster, edit: impl Fn(&mut Vec<String>)) -> Result<(), Error> {
    let members = hub.objects::<MemberCluster>();
    let name = member.name_any();
    let mut attempt = 1;
    loop {
        let Some(current) = members.get(&name).await?.filter(|current| current.uid() == member.uid()) else {
            return Ok(());
        };
        let mut finalizers = current.finalizers().to_vec();
        edit(&mut finalizers);
        if finalizers == current.finalizers() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": current.resource_version(), "finalizers": finalizers}});
        match members.merge(&name, patch).await {
            Err(error) if error.code() == Some(409) && attempt < MAX_ATTEMPTS => attempt += 1,
            result => return Ok(result.map(drop)?),
        }
    }
}
