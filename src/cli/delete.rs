//! `fleetcast delete`.

use fleetcast_actors::api::annotations::{ON_DELETE, SKIP_DELETE_HOOKS};
use serde_json::json;

use super::delivery::{self, Delivery, Name};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use super::{Outcome, output};
use crate::connection::ConnectionArgs;

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Succeed if there is nothing of this name
    #[arg(long)]
    ignore_not_found: bool,
    /// Keep its objects on the members, even if it is already being deleted
    #[arg(long)]
    orphan: bool,
    /// Run no delete hook, even if the deletion is already waiting for one
    #[arg(long)]
    no_hooks: bool,
    /// A Work or WorkSet: NAME, work/NAME or workset/NAME
    name: Name,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(DeleteArgs { ignore_not_found, orphan, no_hooks, name, wait, connection }: DeleteArgs) -> Outcome {
    let hub = Server::new(connection.config()?).await?;
    let mut delivery = match name.find(&hub).await {
        Err(delivery::Error::NotFound { .. }) if ignore_not_found => return Ok(()),
        // A set would create its Work again, unless it is the set that is deleting the Work.
        Ok(found) if no_hooks && !orphan && found.meta().deletion_timestamp.is_some() => found,
        found => found?.editable()?,
    };
    if no_hooks {
        delivery.annotate_works(&hub, (SKIP_DELETE_HOOKS, "true"), |_| true).await?;
    }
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
    Ok(wait.until(&hub, &delivery, Goal::Deleted).await?)
}
