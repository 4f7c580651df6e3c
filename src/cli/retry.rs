//! `fleetcast retry`.

use fleetcast_actors::api::annotations::RETRY;
use fleetcast_actors::api::conditions::ROLLED_OUT;
use fleetcast_actors::api::{Phase, Reason, Work};
use jiff::Timestamp;
use serde_json::json;

use super::Outcome;
use super::delivery::{Delivery, Name};
use super::output::{Report, count};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use crate::connection::ConnectionArgs;

#[derive(clap::Args)]
pub struct RetryArgs {
    /// A Work or WorkSet: NAME, work/NAME or workset/NAME
    name: Name,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(RetryArgs { name, wait, connection }: RetryArgs) -> Outcome {
    let hub = Server::new(connection.config()?).await?;
    let delivery = name.find(&hub).await?;
    send(&hub, &delivery).await?.print();
    let goal = if delivery.phase() == Phase::Deleting { Goal::Deleted } else { Goal::Delivered };
    Ok(wait.until(&hub, &delivery, goal).await?)
}

pub async fn send(hub: &Server, delivery: &Delivery) -> Outcome<Report> {
    let is_rolled_back = delivery.reason(ROLLED_OUT) == Some(Reason::RolledBack);
    let may_have_failed = |work: &Work| !matches!(work.phase(), Phase::Ready | Phase::Suspended);
    let request = Timestamp::now().to_string();
    let asked = delivery.annotate_works(hub, (RETRY, &request), may_have_failed).await?;
    if is_rolled_back {
        delivery.merge(hub, json!({"metadata": {"annotations": {RETRY: request}}})).await?;
    }
    let change = match (asked, delivery) {
        _ if is_rolled_back => "retrying from the first stage".to_owned(),
        (0, _) => "unchanged; nothing has failed".to_owned(),
        (_, Delivery::Work(_)) => "retrying".to_owned(),
        (_, Delivery::Set(_)) => format!("retrying on {}", count(asked, "member")),
    };
    let is_held = asked > 0 && (delivery.shows_suspension() || delivery.is_paused());
    let hint = is_held.then(|| "nothing is run again while it is suspended or paused".to_owned());
    Ok(Report { line: format!("{} {change}", delivery.title()), hint })
}
