//! Finds the servers of the webhooks that a resumption depends on. A suspension leaves those running.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Map, Value};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    client::RequestError,
    informer::CacheRead,
    object::{
        identity::{Key, Kind},
        pointer,
    },
    rules::{
        manifest::options::OnSuspend,
        suspend::{
            StopHold, can_be_server,
            webhooks::{BlockingWebhook, blocking_webhooks, selects},
        },
    },
    work::{
        context::{ObjectError, ReconcileContext, ReconcileError},
        member_api::{ListQuery, Request},
        observe::Observed,
        plan::Subject,
    },
};

/// Long enough for the Works of a member that is being suspended to share their requests.
const MAX_AGE: Duration = Duration::from_secs(2);
const CONFIGURATIONS: [&str; 2] = [
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
    "MutatingWebhookConfiguration.admissionregistration.k8s.io",
];

struct WebhookServer {
    webhook: BlockingWebhook,
    /// That of the webhook's Service.
    selector: Map<String, Value>,
}

type Search = Result<Vec<WebhookServer>, RequestError>;

/// The last search on one member, and when it ended.
#[derive(Default)]
pub(in crate::work) struct WebhookServers(Mutex<Option<(Instant, Search)>>);

/// Set if the workload serves such a webhook, or if the member cannot say now whether it does.
pub(in crate::work) async fn webhook_hold(
    context: &ReconcileContext<'_>,
    subject: Subject<'_>,
    observed: &Observed,
) -> Result<Option<StopHold>, ReconcileError> {
    let is_exempt = subject.desired.is_some_and(|desired| desired.options.on_suspend == OnSuspend::Ignore);
    if !context.suspended || is_exempt || !can_be_server(&subject.identity.kind) {
        return Ok(None);
    }
    let mut last = context.environment().webhook_servers.0.lock().await;
    let (_, found) = match &mut *last {
        Some(fresh) if fresh.0.elapsed() < MAX_AGE => fresh,
        outdated => {
            let found = search(context).await?;
            outdated.insert((Instant::now(), found))
        }
    };
    let servers = match found {
        Ok(servers) => servers,
        Err(error) => {
            context.requeue.with_backoff();
            return Ok(Some(StopHold::Wait(format!("cannot tell whether it serves a webhook: {error}"))));
        }
    };
    let is_served = |server: &&WebhookServer| {
        let live = || observed.object().and_then(|object| object.parse::<Value>().ok());
        server.webhook.service.namespace() == subject.identity.key.namespace()
            && (subject.desired.is_some_and(|desired| selects(&server.selector, &desired.body))
                || live().is_some_and(|live| selects(&server.selector, &live)))
    };
    Ok(servers.iter().find(is_served).map(|server| StopHold::ServesWebhook(server.webhook.name.clone())))
}

/// Manifests count too, because a suspended Work goes on creating its objects.
async fn search(context: &ReconcileContext<'_>) -> Result<Search, ReconcileError> {
    let mut webhooks = BTreeSet::new();
    for kind in CONFIGURATIONS.map(Kind::parse) {
        webhooks.extend(manifests(context, &kind, None).iter().flat_map(blocking_webhooks));
        let resource = context.session.discovery.resolve(&kind, None);
        let Ok(resource) = resource.and_then(|resource| context.session.admit(resource)) else { continue };
        let query = ListQuery { namespace: "", field_selector: None, page_size: 50, metadata_only: false };
        let add = |json: &str| {
            webhooks.extend(blocking_webhooks(&serde_json::from_str(json)?));
            Ok(())
        };
        match context.list(resource, query, add).await? {
            Err(error) if error.code() != Some(403) => return Ok(Err(error)),
            _ => {}
        }
    }

    servers_of(context, webhooks).await
}

async fn servers_of(
    context: &ReconcileContext<'_>,
    webhooks: impl IntoIterator<Item = BlockingWebhook>,
) -> Result<Search, ReconcileError> {
    let (mut servers, kind) = (Vec::new(), Kind::parse("Service"));
    for webhook in webhooks.into_iter().filter(|webhook| context.session.reaches(webhook.service.namespace())) {
        let mut services = manifests(context, &kind, Some(&webhook.service));
        if let Ok(resource) = context.session.discovery.resolve(&kind, None) {
            match context.send(resource, Request::Get(&webhook.service)).await? {
                Ok(body) => services.extend(serde_json::from_slice(&body).ok()),
                Err(error) if matches!(error.code(), Some(403 | 404)) => {}
                Err(error) => return Ok(Err(error)),
            }
        }
        let selectors = services.iter().filter_map(|service| service["spec"]["selector"].as_object().cloned());
        servers.extend(selectors.map(|selector| WebhookServer { webhook: webhook.clone(), selector }));
    }
    Ok(Ok(servers))
}

/// Refuses the manifest of a webhook that a resumption needs, if a suspension has stopped that webhook's server.
pub(in crate::work) async fn check_servers_run(
    context: &ReconcileContext<'_>,
    kind: &Kind,
    manifest: &Value,
) -> Result<(), ObjectError> {
    if !CONFIGURATIONS.contains(&kind.as_str()) {
        return Ok(());
    }
    for webhook in blocking_webhooks(manifest) {
        let stopped = stopped_workloads(context, webhook.service.namespace()).await?;
        if stopped.is_empty() {
            continue;
        }
        let servers = servers_of(context, [webhook]).await?.map_err(|error| ObjectError::Refused(error.to_string()))?;
        let is_served = |workload: &&Value| servers.iter().any(|server| selects(&server.selector, workload));
        if let Some(name) = stopped.iter().find(is_served).and_then(|workload| workload["metadata"]["name"].as_str()) {
            return Err(ObjectError::Refused(format!(
                "its server {name} is suspended, and could not be resumed once this webhook exists; resume it first"
            )));
        }
    }
    Ok(())
}

/// The workloads in `namespace` that a Work of this member lists, and that a suspension has stopped.
async fn stopped_workloads(context: &ReconcileContext<'_>, namespace: &str) -> Result<Vec<Value>, ObjectError> {
    let mut stopped = Vec::new();
    for work in context.member().member_cache.works() {
        for manifest in work.spec.readable().iter().filter(|manifest| can_be_server(&manifest.kind)) {
            let key = manifest.key(true, &work.spec.default_namespace);
            let resource = context.session.discovery.resolve(&manifest.kind, None);
            let Some(resource) = resource.ok().filter(|_| key.namespace() == namespace) else { continue };
            let live = match context.api().cached(context.session, &context.member().informer(resource), &key) {
                CacheRead::Known(object) => object.and_then(|object| object.parse::<Value>().ok()),
                _ => match context.send(resource, Request::Get(&key)).await? {
                    Ok(body) => serde_json::from_slice(&body).ok(),
                    Err(error) if error.code() == Some(404) => None,
                    Err(error) => {
                        return Err(ObjectError::Refused(format!(
                            "cannot tell whether its server is suspended: {error}"
                        )));
                    }
                },
            };
            let suspend_key = &context.policy().suspend_key;
            stopped.extend(live.filter(|live| pointer::annotation(live, suspend_key) == Some("true")));
        }
    }
    Ok(stopped)
}

/// The manifests of this kind in all the member's Works. With `key`, only those of that namespaced object.
fn manifests(context: &ReconcileContext, kind: &Kind, key: Option<&Key>) -> Vec<Value> {
    let mut found = Vec::new();
    for work in context.member().member_cache.works() {
        let of_kind = work.spec.readable().iter().filter(|manifest| manifest.kind == *kind);
        let named =
            of_kind.filter(|manifest| key.is_none_or(|key| *key == manifest.key(true, &work.spec.default_namespace)));
        found.extend(named.filter_map(|manifest| serde_json::from_str::<Value>(&manifest.json).ok()));
    }
    found
}
