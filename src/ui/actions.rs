//! What the buttons do. Each action is first explained, and is then sent by the code of its command.

use std::error::Error as StdError;
use std::str::FromStr;

use fleetcast_actors::api::conditions::ROLLED_OUT;
use fleetcast_actors::api::{MemberCluster, Reason, WorkSet};
use http::StatusCode;
use kube::api::ObjectMeta;

use super::Ui;
use super::links::{self, Query};
use crate::cli::approve::{self, ApprovalRequest};
use crate::cli::delivery::{self, Delivery, Name};
use crate::cli::output::{Report, count};
use crate::cli::rollback::{self, Rollback};
use crate::cli::server::{self, Server};
use crate::cli::{Outcome, retry, revisions, suspend};
use crate::messages::error_chain;
use crate::names;

pub const APPROVE: &str = "approve";
pub const ROLL_BACK: &str = "rollback";
pub const RETRY: &str = "retry";
pub const SUSPEND: &str = "suspend";
pub const RESUME: &str = "resume";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("this server was started with --read-only")]
    ReadOnly,
    #[error("there is no such action")]
    NoSuchAction,
    #[error("the field {field:?} is invalid: {why}")]
    Invalid { field: &'static str, why: String },
    #[error("there is no member {0:?}")]
    NoMember(String),
    #[error("it has changed since you were asked; look at it again, and then decide")]
    Changed,
}

/// What an action will do.
pub struct Explanation {
    pub question: String,
    pub effects: Vec<String>,
    pub button: &'static str,
    /// The form's hidden fields. They pin what the explanation is about.
    pub fields: Query,
}

/// Why an action is not possible.
pub struct Refusal {
    pub status: StatusCode,
    pub headline: &'static str,
    pub detail: String,
}

impl From<Box<dyn StdError>> for Refusal {
    fn from(error: Box<dyn StdError>) -> Self {
        let from_hub = match error.downcast_ref() {
            Some(delivery::Error::Server(error)) => Some(error),
            _ => error.downcast_ref::<server::Error>(),
        };
        let (status, headline) = match from_hub {
            _ if matches!(error.downcast_ref(), Some(Error::ReadOnly)) => {
                (StatusCode::FORBIDDEN, "Changes are turned off")
            }
            Some(error) if error.is_refused_by_rbac() => {
                (StatusCode::FORBIDDEN, "Your account has no right to do this; ask the hub's administrator")
            }
            Some(error) if error.code().is_some_and(|code| code < 500) => {
                (StatusCode::CONFLICT, "The hub has refused this")
            }
            Some(_) => (StatusCode::BAD_GATEWAY, "The hub has not answered; check the state before you try again"),
            None => (StatusCode::CONFLICT, "This is not possible"),
        };
        Self { status, headline, detail: error_chain(&*error) }
    }
}

enum Subject {
    Delivery(Delivery),
    Member(Box<MemberCluster>),
}

impl Subject {
    async fn read(ui: &Ui, action: &Query) -> Outcome<Self> {
        if ui.settings.read_only {
            return Err(Error::ReadOnly.into());
        }
        let (hub, name) = (&ui.hub.server, field(action, "name", names::subdomain)?.ok_or(Error::NoSuchAction)?);
        let kind = match action.get("on") {
            links::BUNDLE => "workset",
            links::WORK => "work",
            links::MEMBER => {
                let member = hub.objects::<MemberCluster>().get(&name).await?;
                return Ok(Self::Member(member.ok_or(Error::NoMember(name))?.into()));
            }
            _ => return Err(Error::NoSuchAction.into()),
        };
        Ok(Self::Delivery(Name::from_str(&format!("{kind}/{name}"))?.find(hub).await?))
    }

    /// Changes if the resource is edited or created again. For a set it also changes with an automatic rollback, after
    /// which a retry does something else.
    fn version(&self) -> String {
        let (ObjectMeta { uid, generation, .. }, is_rolled_back) = match self {
            Self::Delivery(delivery) => (delivery.meta(), is_rolled_back(delivery)),
            Self::Member(member) => (&member.metadata, false),
        };
        let outcome = if is_rolled_back { "/rolled-back" } else { "" };
        format!("{}/{}{outcome}", uid.as_deref().unwrap_or_default(), generation.unwrap_or_default())
    }
}

fn is_rolled_back(delivery: &Delivery) -> bool {
    delivery.reason(ROLLED_OUT) == Some(Reason::RolledBack)
}

fn field<T, E: ToString>(
    action: &Query,
    field: &'static str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    action.optional(field).map(parse).transpose().map_err(|why| Error::Invalid { field, why: why.to_string() })
}

fn approval_request(action: &Query) -> Result<ApprovalRequest, Error> {
    Ok(ApprovalRequest {
        stage: field(action, "stage", names::label)?,
        revision: field(action, "revision", u32::from_str)?,
    })
}

fn rollback_request(action: &Query) -> Result<Rollback, Error> {
    let (to, message) = (field(action, "to", u32::from_str)?, field(action, "message", revisions::message)?);
    Ok(Rollback { to, now: action.optional("now").is_some(), message })
}

/// Changes nothing.
pub async fn explain(ui: &Ui, action: &Query) -> Result<Explanation, Refusal> {
    let explain = async {
        let (subject, verb, name) = (Subject::read(ui, action).await?, action.get("verb"), action.get("name"));
        let fields = links::action(verb, action.get("on"), name).with("seen", subject.version());
        Ok(match (verb, subject) {
            (APPROVE, Subject::Delivery(Delivery::Set(set))) => explain_approval(&set, action, fields)?,
            (ROLL_BACK, Subject::Delivery(Delivery::Set(set))) => {
                explain_rollback(&ui.hub.server, *set, action, fields).await?
            }
            (RETRY, Subject::Delivery(delivery)) => explain_retry(&delivery, fields),
            (SUSPEND | RESUME, Subject::Delivery(delivery)) => {
                let delivery = delivery.editable()?;
                explain_suspension(name, &format!("The workloads of {name} on {}", reach(&delivery)), fields)
            }
            (SUSPEND | RESUME, Subject::Member(_)) => {
                let workloads = format!("The workloads of every Work on {name} that is not exempt");
                explain_suspension(&format!("the member {name}"), &workloads, fields)
            }
            _ => Err(Error::NoSuchAction)?,
        })
    };
    Outcome::map_err(explain.await, Refusal::from)
}

/// Such as `east` or `its 3 members`.
fn reach(delivery: &Delivery) -> String {
    match delivery {
        Delivery::Work(work) => work.spec.cluster.clone(),
        Delivery::Set(set) => match set.status.as_ref().filter(|_| delivery.conditions().is_some()) {
            Some(status) => format!("its {}", count(status.summary.clusters as usize, "member")),
            None => "all its members".to_owned(),
        },
    }
}

fn explain_approval(set: &WorkSet, action: &Query, fields: Query) -> Outcome<Explanation> {
    let approval = approval_request(action)?.approval(set)?;
    let (revision, name) = (approval.revision, &approval.stage);
    let stage = set.status.iter().flat_map(|status| &status.stages).find(|stage| stage.name == *name);
    let members = stage.map_or_else(|| "members".to_owned(), |stage| count(stage.clusters as usize, "member"));
    Ok(Explanation {
        question: format!("Approve revision {revision} of {} for the stage {name}?", action.get("name")),
        effects: vec![
            format!(
                "Revision {revision} goes to the {members} of the stage {name}, once the earlier stages have passed."
            ),
            "The approval does not count for any later revision.".to_owned(),
        ],
        button: "Approve",
        fields: fields.with("revision", revision).with("stage", name),
    })
}

async fn explain_rollback(hub: &Server, mut set: WorkSet, action: &Query, fields: Query) -> Outcome<Explanation> {
    let (name, revisions) = (action.get("name"), revisions::list(hub, &set).await?);
    let to = rollback_request(action)?.edit(&mut set, &revisions)?.to;
    let has_stages = set.spec.rollout.is_some();
    let set = Delivery::from(set);
    let pace = match has_stages {
        _ if set.is_paused() => "No member changes until the set's pause ends.",
        true => "It goes through the stages, with their soaks and approvals, unless you choose otherwise below.",
        false => "Every member changes at once, because the set has no stages.",
    };
    Ok(Explanation {
        question: format!("Roll {name} back to revision {to}?"),
        effects: vec![
            format!("The manifests of revision {to} become the spec, for {}.", reach(&set)),
            pace.to_owned(),
            format!("If revision {to} has upgrade hooks, such as a migration, they run again."),
            format!(
                "Objects that revision {to} does not have are deleted, unless they are set to be orphaned. \
                 `fleetcast diff {name} --revision {to}` lists every change."
            ),
        ],
        button: "Roll back",
        fields: fields.with("to", to),
    })
}

fn explain_retry(delivery: &Delivery, fields: Query) -> Explanation {
    let mut effects = vec![
        format!("Hooks, Jobs and Pods that have failed on {} run again.", reach(delivery)),
        "Whatever waits after an error is tried again at once.".to_owned(),
    ];
    if is_rolled_back(delivery) {
        effects.insert(0, "The revision that was rolled back is released again, from the first stage.".to_owned());
    }
    Explanation { question: format!("Retry {}?", delivery.name()), effects, button: "Retry", fields }
}

fn explain_suspension(subject: &str, workloads: &str, fields: Query) -> Explanation {
    let (button, effects) = if fields.get("verb") == SUSPEND {
        let kept = "The objects and volumes stay, and a resumption gives back what ran.";
        (
            "Suspend",
            vec![format!("{workloads} stop. Their Pods are deleted, and serve no more requests."), kept.to_owned()],
        )
    } else {
        ("Resume", vec![format!("{workloads} start again as they ran, unless something else suspends them.")])
    };
    Explanation { question: format!("{button} {subject}?"), effects, button, fields }
}

/// `form` has the fields of an [`Explanation`], and what the user has entered.
pub async fn perform(ui: &Ui, form: &Query) -> Result<Report, Refusal> {
    let perform = async {
        let (hub, subject, verb) = (&ui.hub.server, Subject::read(ui, form).await?, form.get("verb"));
        if form.get("seen") != subject.version() {
            Err(Error::Changed)?;
        }
        let suspension = match verb {
            SUSPEND => suspend::Request::suspend(),
            _ => suspend::Request::resume(field(form, "for", names::duration)?),
        };
        Ok(match (verb, subject) {
            (APPROVE, Subject::Delivery(set)) => approve::send(hub, &Name::of(&set), &approval_request(form)?).await?.1,
            (ROLL_BACK, Subject::Delivery(ref delivery @ Delivery::Set(ref set))) => {
                rollback::send(hub, &Name::of(delivery), &rollback_request(form)?, Some(set.spec.clone())).await?.1
            }
            (RETRY, Subject::Delivery(delivery)) => retry::send(hub, &delivery).await?,
            (SUSPEND | RESUME, Subject::Delivery(delivery)) => {
                report_of(suspension.send_to_delivery(hub, delivery).await?.1)
            }
            (SUSPEND | RESUME, Subject::Member(member)) => {
                report_of(suspension.send_to_member(hub, &member).await?.ok_or(Error::Changed)?)
            }
            _ => Err(Error::NoSuchAction)?,
        })
    };
    Outcome::map_err(perform.await, Refusal::from)
}

/// The hub has stored the request, so an obstacle is no refusal.
fn report_of(sent: suspend::Sent) -> Report {
    let cause = match sent.obstacle {
        None => return sent.report,
        Some(suspend::Error::MemberSuspended { member, .. }) => format!("its member {member} is suspended"),
        Some(_) => "it is outside its awake hours".to_owned(),
    };
    let hint = format!("it stays stopped while {cause}. To wake it now, resume it for a while");
    Report { hint: Some(hint), ..sent.report }
}
