//! `fleetcast join` and `unjoin`, and what the two share.

mod account;
mod bindings;
mod credentials;
mod error;
mod marked;
mod other_accounts;
mod register;
mod remove_works;
mod rights;
mod stranded;
mod unjoin;

use std::path::PathBuf;

use fleetcast_actors::api::{MemberCluster, Work};
use kube::ResourceExt;
use kube::api::ListParams;

use self::error::Error;
pub use self::register::{JoinArgs, Request, join};
pub use self::unjoin::{UnjoinArgs, unjoin};
use super::output::shell_word;
use super::server::{self, Server};
use crate::connection::ClusterArgs;
use crate::names;

/// An annotation on a MemberCluster that `join` made. The value names both the ServiceAccount on the member and the
/// Secret on the hub.
const ACCOUNT: &str = "fleetcast.io/account";

#[derive(clap::Args)]
struct MemberArgs {
    /// The member's name on the hub
    #[arg(value_parser = names::subdomain)]
    name: String,
    /// The member's kubeconfig context [default: NAME, or the current one of --member-kubeconfig]
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
    /// The member's kubeconfig [default: the hub's]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
}

impl MemberArgs {
    fn config(&self, hub: &ClusterArgs) -> Result<kube::Config, Error> {
        self.cluster(hub).config().map_err(Error::NoContext)
    }

    fn cluster(&self, hub: &ClusterArgs) -> ClusterArgs {
        let by_name = self.member_kubeconfig.is_none().then(|| self.name.clone());
        ClusterArgs {
            kubeconfig: self.member_kubeconfig.clone().or_else(|| hub.kubeconfig.clone()),
            context: self.member_context.clone().or(by_name),
        }
    }

    /// The command line that revokes `account`. It repeats the flags that chose the two clusters.
    fn revoke_command(&self, hub: &ClusterArgs, account: &str) -> String {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let flags = [
            ("revoke", Some(account.to_owned())),
            ("member-context", self.member_context.clone()),
            ("member-kubeconfig", path(&self.member_kubeconfig)),
            ("context", hub.context.clone()),
            ("kubeconfig", path(&hub.kubeconfig)),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", shell_word(&value?))));
        format!("fleetcast unjoin {}{}", self.name, given.collect::<String>())
    }
}

async fn connect(mut context: kube::Config) -> Result<Server, server::Error> {
    account::NAMESPACE.clone_into(&mut context.default_namespace);
    Server::new(context).await
}

fn account_of(member: &MemberCluster) -> Result<String, Error> {
    let account = member.annotations().get(ACCOUNT).and_then(|account| names::subdomain(account).ok());
    account.ok_or_else(|| Error::NotJoined(member.name_any()))
}

fn confirm_cluster(member: &MemberCluster, cluster_id: &str, url: &str) -> Result<(), Error> {
    if member.spec.cluster_id.as_ref().is_some_and(|pinned| pinned != cluster_id) {
        return Err(Error::OtherCluster { name: member.name_any(), url: url.to_owned() });
    }
    Ok(())
}

async fn works_of(hub: &Server, member: &str) -> Result<Vec<Work>, server::Error> {
    let works = hub.objects::<Work>();
    match works.list(ListParams::default().fields(&format!("spec.cluster={member}"))).await {
        // Kubernetes 1.30 has no field selectors for custom resources.
        Err(error) if error.code() == Some(400) => Ok(works
            .list(ListParams::default())
            .await?
            .into_iter()
            .filter(|work| work.spec.cluster == member)
            .collect()),
        listed => listed,
    }
}
