//! `fleetcast version`.

use std::collections::BTreeSet;

use fleetcast_actors::api::MemberCluster;
use kube::api::ListParams;
use serde::Serialize;

use super::liveness::Liveness;
use super::output::{self, Format};
use super::{Outcome, server::Server};
use crate::connection::ConnectionArgs;

#[derive(clap::Args)]
pub struct VersionArgs {
    /// Show only the version of this command, and ask no hub
    #[arg(long)]
    client: bool,
    /// Print the versions in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Serialize)]
struct Versions<'a> {
    client: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    manager: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(
        "no manager has reported its version in the namespace {0:?}; that takes a member, and a manager of this release"
    )]
    NotReported(String),
    #[error("no manager is running for the namespace {namespace:?}; the last one had the version {last}")]
    NotRunning { namespace: String, last: String },
}

pub async fn run(args: VersionArgs) -> Outcome {
    let manager = if args.client { Ok(None) } else { manager_version(&args.connection).await.map(Some) };
    let versions =
        Versions { client: env!("CARGO_PKG_VERSION"), manager: manager.as_ref().ok().and_then(Option::as_deref) };
    match args.output {
        Some(format) => format.print(&versions)?,
        None => {
            output::report(&format!("Client: {}", versions.client));
            versions.manager.iter().for_each(|manager| output::report(&format!("Manager: {manager}")));
        }
    }
    manager.map(drop)
}

/// A manager names its version in the status of each member. Just after an upgrade, there can be two.
async fn manager_version(connection: &ConnectionArgs) -> Outcome<String> {
    let hub = Server::new(connection.config()?).await?;
    let members = hub.objects::<MemberCluster>().list(ListParams::default()).await?;
    let versions = BTreeSet::from_iter(members.into_iter().filter_map(|member| member.status?.manager_version));
    let version = Vec::from_iter(versions).join(", ");
    if version.is_empty() {
        return Err(Error::NotReported(hub.namespace).into());
    }
    if Liveness::read(&hub).await == Liveness::Lapsed {
        return Err(Error::NotRunning { namespace: hub.namespace, last: version }.into());
    }
    Ok(version)
}
