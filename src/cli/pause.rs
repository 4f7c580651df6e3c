//! `fleetcast pause` and `unpause`, for a Work, a WorkSet or one member of a WorkSet.

use std::time::Duration;

use fleetcast_actors::api::annotations::PAUSED;
use fleetcast_actors::api::{WORK_SET_LABEL, Work, WorkSet};
use fleetcast_actors::internal::asks_to_be_paused;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::delivery::{Delivery, Name};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use super::{Outcome, output};
use crate::connection::ConnectionArgs;
use crate::messages::some_of;
use crate::names;

/// How long the manager may take to pass a set's pause on to the set's Works.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{title} has no Work on the member {member:?}; it has Works on {members}")]
    NoWork { title: String, member: String, members: String },
}

#[derive(clap::Args)]
pub struct Subject {
    /// A Work or WorkSet: NAME, work/NAME or workset/NAME
    name: Name,
    /// Only this member of the WorkSet
    #[arg(long, value_name = "MEMBER", value_parser = names::subdomain)]
    cluster: Option<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    subject: Subject,
    /// End the pause after this long, such as 1h. What was changed by hand is then repaired
    #[arg(long = "for", value_name = "DURATION", value_parser = names::duration)]
    duration: Option<Duration>,
}

impl Subject {
    /// The resource to annotate, and what to call it.
    async fn find(&self, hub: &Server) -> Outcome<(Delivery, String)> {
        let delivery = self.name.find(hub).await?;
        let title = delivery.title();
        let Some(member) = &self.cluster else { return Ok((delivery, title)) };
        let works = delivery.works(hub).await?;
        let Some(work) = works.iter().find(|work| work.spec.cluster == *member) else {
            return Err(Error::NoWork { title, member: member.clone(), members: members_of(&works) }.into());
        };
        Ok((work.clone().into(), format!("{title} on {member}")))
    }
}

fn members_of<'a>(works: impl IntoIterator<Item = &'a Work>) -> String {
    some_of(&Vec::from_iter(works.into_iter().map(|work| work.spec.cluster.clone())))
}

pub async fn pause(PauseArgs { subject, duration }: PauseArgs) -> Outcome {
    let hub = Server::new(subject.connection.config()?).await?;
    let (delivery, title) = subject.find(&hub).await?;
    let until =
        duration.map(|duration| format!("{:.0}", Timestamp::now().checked_add(duration).unwrap_or(Timestamp::MAX)));
    let patch = json!({"metadata": {"annotations": {PAUSED: until.as_deref().unwrap_or("true")}}});
    let paused = delivery.merge(&hub, patch).await?;
    output::report(&format!("{title} paused{}", until.map(|until| format!(" until {until}")).unwrap_or_default()));
    if let Delivery::Set(_) = paused {
        // A change by hand would be repaired on a member whose Work does not have the pause yet.
        WaitArgs::always(PAUSE_TIMEOUT).until(&hub, &paused, Goal::Paused).await?;
    }
    Ok(())
}

pub async fn unpause(subject: Subject) -> Outcome {
    let hub = Server::new(subject.connection.config()?).await?;
    let (before, title) = subject.find(&hub).await?;
    let set = match &before {
        Delivery::Work(work) if let Some(set) = work.labels().get(WORK_SET_LABEL) => {
            hub.objects::<WorkSet>().get(set).await?
        }
        _ => None,
    };
    let paused_set = set.map(Delivery::from).filter(Delivery::is_paused);
    let mut patch = json!({"metadata": {"annotations": {PAUSED: null}}});
    match &before {
        _ if !before.template().delivery_paused => {}
        Delivery::Set(_) => patch["spec"] = json!({"template": {"deliveryPaused": false}}),
        // The set would pause the Work again, but only after the Work had repaired its objects.
        Delivery::Work(_) if paused_set.is_some() => {}
        Delivery::Work(_) => patch["spec"] = json!({"deliveryPaused": false}),
    }
    let after = before.merge(&hub, patch).await?;
    let is_changed = after.meta().generation != before.meta().generation || asks_to_be_paused(before.meta());
    output::report(&format!("{title} {}", if is_changed { "unpaused" } else { "unchanged" }));
    if let Some(set) = paused_set {
        output::hint(&format!("it stays paused with its set, until `fleetcast unpause {}`", set.name()));
    }
    if let Delivery::Set(_) = after {
        let works = after.works(&hub).await.unwrap_or_default();
        let paused = Vec::from_iter(works.iter().filter(|work| asks_to_be_paused(&work.metadata)));
        if !paused.is_empty() {
            output::hint(&format!("it stays paused on {}; lift that with --cluster", members_of(paused)));
        }
    }
    Ok(())
}
