//! Has the manager preview a spec. The manager deletes a Preview that this command has left behind.

use std::time::Duration;

use fleetcast_actors::api::{ManifestsSource, ObjectChange, Preview, PreviewSpec, PreviewStatus};
use fleetcast_actors::internal::EncodedPayload;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};

use super::Outcome;
use super::apply::upload_for_preview;
use super::delivery::Delivery;
use super::liveness::Liveness;
use super::server::{self, Objects, Server};
use crate::names;

const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("no manager is running for the namespace {0}: its Lease has lapsed")]
    NoManager(String),
    #[error("the hub has no Previews; upgrade Fleetcast there, with its CRDs")]
    NoCrd,
    #[error("a preview needs the rights of the role fleetcast-preview")]
    Denied(#[source] server::Error),
    #[error("the manager has not answered within {0:#}; check that it runs, and is of this release")]
    Unanswered(jiff::SignedDuration),
    #[error("the Preview was deleted before the manager answered")]
    Deleted,
    #[error("the manager cannot preview this: {0}")]
    Refused(String),
    #[error(transparent)]
    Server(server::Error),
}

impl From<server::Error> for Error {
    fn from(error: server::Error) -> Self {
        match error {
            server::Error::NotAHub { .. } => Self::NoCrd,
            _ if error.is_refused_by_rbac() => Self::Denied(error),
            _ => Self::Server(error),
        }
    }
}

pub struct Request<'a> {
    /// The Work or WorkSet as it would be.
    pub desired: Delivery,
    /// Payloads that the hub does not have yet, which are added to `manifestsFrom`.
    pub payloads: &'a [EncodedPayload],
    pub only_removals: bool,
    pub timeout: Duration,
}

pub async fn run(hub: &Server, request: Request<'_>) -> Outcome<PreviewStatus> {
    if Liveness::read(hub).await == Liveness::Lapsed {
        return Err(Error::NoManager(hub.namespace.clone()).into());
    }
    let mut preview = Preview::new("", PreviewSpec::default());
    preview.metadata.name = None;
    preview.metadata.generate_name = Some(names::suffixed(request.desired.name(), ""));
    (preview.spec.name, preview.spec.only_removals) = (request.desired.name().to_owned(), request.only_removals);
    let template = match request.desired {
        Delivery::Work(work) => &mut preview.spec.work.insert(work.spec).template,
        Delivery::Set(set) => &mut preview.spec.work_set.insert(set.spec).template,
    };
    let payload_names = upload_for_preview(hub, request.payloads).await?;
    template.manifests_from.extend(payload_names.iter().map(ManifestsSource::secret));

    let previews = hub.objects::<Preview>();
    let created = previews.put_whole(&preview).await.map_err(Error::from)?;
    let answer = timeout(request.timeout, answer(&previews, &created.name_any())).await;
    previews.delete(&created).await.ok();
    let mut status = answer.map_err(|_| Error::Unanswered(request.timeout.try_into().unwrap_or_default()))??;
    match status.error.take() {
        Some(why) => Err(Error::Refused(why).into()),
        None => Ok(status),
    }
}

/// Polls, since the right to watch Previews would show those of other users.
async fn answer(previews: &Objects<Preview>, name: &str) -> Result<PreviewStatus, Error> {
    let began = Instant::now();
    loop {
        sleep((began.elapsed() / 20).clamp(FIRST_POLL, LONGEST_POLL)).await;
        if let Some(status) = previews.get(name).await?.ok_or(Error::Deleted)?.status {
            return Ok(status);
        }
    }
}

/// Such as `Deployment shop/web`.
pub fn object_title(kind: &str, namespace: Option<&str>, name: &str) -> String {
    format!("{kind} {}{name}", namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default())
}

pub fn title_of(change: &ObjectChange) -> String {
    object_title(&change.kind, change.namespace.as_deref(), &change.name)
}
