//! `fleetcast suspend`, `resume` and `delete`.

use fleetcast_actors::api::annotations::{ON_DELETE, SUSPENDED};
use serde_json::json;

use super::delivery::{self, Delivery, Name};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use super::{Outcome, output};
use crate::connection::ConnectionArgs;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// A Work or WorkSet: NAME, work/NAME or workset/NAME
    name: Name,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Succeed if there is nothing of this name
    #[arg(long)]
    ignore_not_found: bool,
    /// Keep its objects on the members, even if it is already being deleted
    #[arg(long)]
    orphan: bool,
    #[command(flatten)]
    target: TargetArgs,
}

pub async fn suspend(args: TargetArgs) -> Outcome {
    annotate(args, Some("true"), "suspending", Goal::Suspended).await
}

pub async fn resume(args: TargetArgs) -> Outcome {
    annotate(args, None, "resuming", Goal::Resumed).await
}

async fn annotate(args: TargetArgs, value: Option<&str>, change: &str, goal: Goal) -> Outcome {
    let hub = Server::new(args.connection.config().await?)?;
    let before = args.name.find(&hub).await?.editable()?;
    let after = before.merge(&hub, json!({"metadata": {"annotations": {SUSPENDED: value}}})).await?;
    let change = if before.is_suspended() == after.is_suspended() { "unchanged" } else { change };
    output::report(&format!("{} {change}", after.title()));
    Ok(args.wait.until(&hub, &after, goal).await?)
}

pub async fn delete(DeleteArgs { ignore_not_found, orphan, target }: DeleteArgs) -> Outcome {
    let hub = Server::new(target.connection.config().await?)?;
    let mut delivery = match target.name.find(&hub).await {
        Err(delivery::Error::NotFound { .. }) if ignore_not_found => return Ok(()),
        found => found?.editable()?,
    };
    if orphan {
        // A manager of release 0.1.0 ignores the annotation, and follows `onDelete`.
        let template = json!({"onDelete": "Orphan"});
        let spec = match delivery {
            Delivery::Work(_) => template,
            Delivery::Set(_) => json!({"template": template}),
        };
        let metadata = json!({"uid": delivery.meta().uid, "annotations": {ON_DELETE: "Orphan"}});
        delivery = delivery.merge(&hub, json!({"metadata": metadata, "spec": spec})).await?;
    }
    // A second delete request would cancel an earlier `kubectl delete --cascade=orphan`.
    if delivery.meta().deletion_timestamp.is_none() {
        delivery.delete(&hub).await?;
    }
    let objects = if delivery.keeps_objects() { "; its objects stay" } else { "" };
    output::report(&format!("{} deleting{objects}", delivery.title()));
    Ok(target.wait.until(&hub, &delivery, Goal::Deleted).await?)
}
