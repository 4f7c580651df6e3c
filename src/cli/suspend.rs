//! `fleetcast suspend` and `resume`, for a Work, a WorkSet or whole members.

use std::time::Duration;

use fleetcast_actors::api::MemberCluster;
use fleetcast_actors::api::annotations::{AWAKE, AWAKE_UNTIL, SUSPENDED};
use fleetcast_actors::internal::asks_to_be_suspended;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::delivery::{Delivery, Name};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use super::{Outcome, output::Report, selector};
use crate::connection::ConnectionArgs;
use crate::names;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("namespace {namespace:?} has no member {wanted}; `fleetcast status` lists its members")]
    NoMember { namespace: String, wanted: String },
    #[error("{0} stays suspended outside the hours in its annotation {AWAKE}; to wake it now, add --for 2h")]
    Asleep(String),
    #[error(
        "{title} stays suspended with its member; run `fleetcast resume --cluster {member}`, or add --for 2h to wake \
         only this Work"
    )]
    MemberSuspended { title: String, member: String },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true)))]
pub struct SuspendArgs {
    /// A Work or WorkSet: NAME, work/NAME or workset/NAME
    #[arg(group = "subject")]
    name: Option<Name>,
    /// Every Work on this member
    #[arg(long, group = "subject", value_name = "MEMBER", value_parser = names::subdomain)]
    cluster: Option<String>,
    /// Every Work on the members with these labels, such as env=staging
    #[arg(short = 'l', long, group = "subject", value_name = "LABELS", value_parser = selector::parse)]
    selector: Option<LabelSelector>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    subject: SuspendArgs,
    /// Wake it only for this long, such as 2h. Its annotation and its schedule then apply again
    #[arg(long = "for", value_name = "DURATION", value_parser = names::duration)]
    duration: Option<Duration>,
}

pub struct Request {
    /// A merge patch of the annotations.
    annotations: Value,
    change: String,
    suspends: bool,
    /// The request ends by itself, so it changes something even for what runs now.
    is_timed: bool,
}

pub struct Sent {
    pub report: Report,
    /// Set if a resumption is stored, but a schedule or a member keeps the workloads stopped.
    pub obstacle: Option<Error>,
}

pub async fn suspend(args: SuspendArgs) -> Outcome {
    send(args, Request::suspend()).await
}

pub async fn resume(ResumeArgs { subject, duration }: ResumeArgs) -> Outcome {
    send(subject, Request::resume(duration)).await
}

impl Request {
    pub fn suspend() -> Self {
        let annotations = json!({SUSPENDED: "true", AWAKE_UNTIL: null});
        Self { annotations, change: "suspending".to_owned(), suspends: true, is_timed: false }
    }

    pub fn resume(duration: Option<Duration>) -> Self {
        let (annotations, change) = match duration {
            Some(duration) => {
                let until = format!("{:.0}", Timestamp::now().checked_add(duration).unwrap_or(Timestamp::MAX));
                (json!({AWAKE_UNTIL: until}), format!("awake until {until}"))
            }
            None => (json!({SUSPENDED: null}), "resuming".to_owned()),
        };
        Self { annotations, change, suspends: false, is_timed: duration.is_some() }
    }

    pub async fn send_to_delivery(&self, hub: &Server, before: Delivery) -> Outcome<(Delivery, Sent)> {
        let before = before.editable()?;
        let after = before.merge(hub, self.patch()).await?;
        let (hint, obstacle) = match self.suspends {
            true => (None, None),
            false => match check_that_it_runs(hub, &after).await {
                Ok(hint) => (hint, None),
                Err(obstacle) => (None, Some(obstacle)),
            },
        };
        let line = self.describe(&after.title(), before.meta(), after.meta());
        Ok((after, Sent { report: Report { line, hint }, obstacle }))
    }

    /// `None` if the member has gone.
    pub async fn send_to_member(&self, hub: &Server, before: &MemberCluster) -> Outcome<Option<Sent>> {
        let after = hub.objects::<MemberCluster>().merge(&before.name_any(), self.patch()).await?;
        Ok(after.map(|after| {
            let title = format!("membercluster/{}", after.name_any());
            let report = Report { line: self.describe(&title, &before.metadata, &after.metadata), hint: None };
            let stays_suspended = !self.suspends && asks_to_be_suspended(&after.metadata, None) == Some(true);
            Sent { report, obstacle: stays_suspended.then_some(Error::Asleep(title)) }
        }))
    }

    fn patch(&self) -> Value {
        json!({"metadata": {"annotations": self.annotations}})
    }

    fn describe(&self, title: &str, before: &ObjectMeta, after: &ObjectMeta) -> String {
        // The annotation outlasts what a schedule asks for now, so its change counts by itself.
        let state = |meta: &ObjectMeta| {
            let is_annotated =
                meta.annotations.iter().any(|all| all.get(SUSPENDED).is_some_and(|value| value == "true"));
            (is_annotated, asks_to_be_suspended(meta, None))
        };
        let change = if state(before) == state(after) && !self.is_timed { "unchanged" } else { &self.change };
        format!("{title} {change}")
    }
}

async fn send(args: SuspendArgs, request: Request) -> Outcome {
    let hub = Server::new(args.connection.config()?).await?;
    let Some(name) = &args.name else {
        return send_to_members(&hub, find_members(&hub, &args).await?, &request, &args.wait).await;
    };
    let (after, sent) = request.send_to_delivery(&hub, name.find(&hub).await?).await?;
    if let Some(obstacle) = sent.obstacle {
        return Err(obstacle.into());
    }
    sent.report.print();
    Ok(args.wait.until(&hub, &after, if request.suspends { Goal::Suspended } else { Goal::Resumed }).await?)
}

/// Says what else keeps a resumed Work or WorkSet suspended. Members that cannot be listed are not checked.
async fn check_that_it_runs(hub: &Server, delivery: &Delivery) -> Result<Option<String>, Error> {
    if asks_to_be_suspended(delivery.meta(), None) == Some(true) {
        return Err(Error::Asleep(delivery.title()));
    }
    let members = hub.objects::<MemberCluster>().list(ListParams::default()).await.unwrap_or_default();
    let mut suspended = members.iter().filter(|member| delivery.targets(member) && delivery.is_suspended_on(member));
    match (delivery, suspended.next().map(ResourceExt::name_any)) {
        (_, None) => Ok(None),
        (Delivery::Work(_), Some(member)) => Err(Error::MemberSuspended { title: delivery.title(), member }),
        (Delivery::Set(_), Some(member)) => {
            Ok(Some(format!("it stays stopped on members that are suspended, such as {member}")))
        }
    }
}

async fn find_members(hub: &Server, args: &SuspendArgs) -> Outcome<Vec<MemberCluster>> {
    let (members, wanted) = match &args.cluster {
        Some(name) => (Vec::from_iter(hub.objects::<MemberCluster>().get(name).await?), format!("{name:?}")),
        None => {
            let selector = Selector::try_from(args.selector.clone().unwrap_or_default())?;
            let mut members = hub.objects::<MemberCluster>().list(ListParams::default()).await?;
            members.retain(|member| selector.matches(member.labels()));
            (members, format!("with the labels {selector}"))
        }
    };
    if members.is_empty() {
        return Err(Error::NoMember { namespace: hub.namespace.clone(), wanted }.into());
    }
    Ok(members)
}

async fn send_to_members(hub: &Server, members: Vec<MemberCluster>, request: &Request, wait: &WaitArgs) -> Outcome {
    let (mut names, mut asleep) = (Vec::new(), None);
    for member in members {
        let Some(outcome) = request.send_to_member(hub, &member).await? else { continue };
        outcome.report.print();
        asleep = asleep.or(outcome.obstacle);
        names.push(member.name_any());
    }
    match asleep {
        Some(error) => Err(error.into()),
        None => Ok(wait.until_members_are(hub, &names, request.suspends).await?),
    }
}
