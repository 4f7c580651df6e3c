//! Finds the servers of the webhooks that a resumption depends on. A suspension leaves those running.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::try_join3;
use serde_json::{Map, Value};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    client::RequestError,
    hub_api::WorkSource,
    informer::CacheRead,
    object::{
        identity::{Key, Kind},
        pointer,
    },
    rules::{
        manifest::options::OnSuspend,
        suspend::{
            StopHold, can_be_server,
            webhooks::{BlockingWebhook, blocking_webhooks, conversion_webhook, selects},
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

const ROUTES: [&str; 2] = ["Ingress.networking.k8s.io", "HTTPRoute.gateway.networking.k8s.io"];

struct WebhookServer {
    webhook: BlockingWebhook,
    /// The namespace and the selector of each Service through which the webhook may be called.
    services: Vec<(String, Map<String, Value>)>,
}

impl WebhookServer {
    /// `routed` has the Services to which a route sends the webhook's URL.
    fn add_if_used(&mut self, key: &Key, service: &Value, routed: &BTreeSet<Key>) {
        let selector = service["spec"]["selector"].as_object();
        let used = selector.filter(|_| routed.contains(key) || self.webhook.may_use(key, service));
        self.services.extend(used.map(|selector| (key.namespace().to_owned(), selector.clone())));
    }

    /// `Scale` says that the workload is no server, which counts unless the webhook names the workload's Service.
    fn may_be(&self, namespace: &str, workload: &Value) -> bool {
        let is_certain = matches!(self.webhook, BlockingWebhook::Service { .. });
        let is_selected = self.services.iter().any(|found| found.0 == namespace && selects(&found.1, workload));
        (is_selected || self.webhook.may_use_host_port_of(workload))
            && (is_certain || !matches!(OnSuspend::read(workload), Ok(OnSuspend::Scale)))
    }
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
    let live = LazyCell::new(|| observed.object().and_then(|object| object.parse::<Value>().ok()));
    let is_served = |server: &&WebhookServer| {
        let is_server = |workload: &Value| server.may_be(subject.identity.key.namespace(), workload);
        subject.desired.is_some_and(|desired| is_server(&desired.body)) || live.as_ref().is_some_and(is_server)
    };
    Ok(servers.iter().find(is_served).map(|server| StopHold::ServesWebhook(server.webhook.explanation())))
}

async fn search(context: &ReconcileContext<'_>) -> Result<Search, ReconcileError> {
    let list = async |kind| {
        let mut found = Vec::new();
        let listed = for_each_object(context, kind, |_, object| found.extend(blocking_webhooks(object))).await?;
        Ok(listed.map(|listed| {
            found.extend((!matches!(listed, Listed::All)).then_some(BlockingWebhook::Unseen));
            found
        }))
    };
    // A workload is stopped only after these, so they share one round trip.
    let [validating, mutating] = CONFIGURATIONS.map(list);
    let (validating, mutating, converting) = try_join3(validating, mutating, conversion_webhooks(context)).await?;
    match (validating, mutating, converting) {
        (Ok(validating), Ok(mutating), Ok(mut webhooks)) => {
            webhooks.extend(validating.into_iter().chain(mutating));
            servers_of(context, webhooks).await
        }
        (Err(error), ..) | (_, Err(error), _) | (.., Err(error)) => Ok(Err(error)),
    }
}

/// The conversion webhooks of the kinds that the member's Works list. While such a webhook is down, its kind's objects
/// cannot be read, so they can be neither confirmed as stopped nor resumed.
async fn conversion_webhooks(
    context: &ReconcileContext<'_>,
) -> Result<Result<BTreeSet<BlockingWebhook>, RequestError>, ReconcileError> {
    let works = loaded_works(context)?;
    let manifests = || works.iter().flat_map(|work| work.spec.readable());
    let kinds: BTreeSet<&Kind> = manifests().map(|manifest| &manifest.kind).filter(|kind| kind.is_custom()).collect();
    let declared = manifests().filter(|manifest| !kinds.is_empty() && manifest.kind.is_crd());
    let mut found: Vec<_> = declared.filter_map(|crd| conversion_webhook(crd.json().as_bytes())).collect();
    for resource in kinds.iter().filter_map(|kind| context.session.discovery.resolve(kind, None).ok()) {
        match context.send(resource, Request::GetCrd).await? {
            Ok(crd) => found.extend(conversion_webhook(&crd)),
            // Credentials that may not read CRDs may not list webhooks either, which `BlockingWebhook::Unseen` covers.
            Err(error) if matches!(error.code(), Some(403 | 404)) => {}
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(found.into_iter().filter(|(kind, _)| kinds.contains(kind)).map(|(_, webhook)| webhook).collect()))
}

async fn servers_of(
    context: &ReconcileContext<'_>,
    webhooks: impl IntoIterator<Item = BlockingWebhook>,
) -> Result<Search, ReconcileError> {
    let mut servers: Vec<_> =
        webhooks.into_iter().map(|webhook| WebhookServer { webhook, services: Vec::new() }).collect();
    let has_url = servers.iter().any(|server| matches!(server.webhook, BlockingWebhook::Url { .. }));
    // A webhook with a URL is known to exist, so a list that is forbidden could hide its server.
    let check = |listed| match listed? {
        Listed::Forbidden(error) if has_url => Err(error),
        _ => Ok(()),
    };
    let mut routed = vec![BTreeSet::new(); servers.len()];
    for kind in ROUTES.into_iter().filter(|_| has_url) {
        let add = |key: &Key, route: &Value| {
            for (server, routed) in servers.iter().zip(&mut routed) {
                routed.extend(server.webhook.backends(key.namespace(), route));
            }
        };
        if let Err(error) = check(for_each_object(context, kind, add).await?) {
            return Ok(Err(error));
        }
    }
    let mut unnamed = Vec::new();
    for (server, routed) in servers.iter_mut().zip(&routed) {
        let BlockingWebhook::Service { service, .. } = &server.webhook else {
            unnamed.push((server, routed));
            continue;
        };
        let service = service.clone();
        if let Err(error) = for_service(context, &service, |key, found| server.add_if_used(key, found, routed)).await? {
            return Ok(Err(error));
        }
    }
    if !unnamed.is_empty() {
        let add = |key: &Key, service: &Value| {
            unnamed.iter_mut().for_each(|(server, routed)| server.add_if_used(key, service, routed));
        };
        if let Err(error) = check(for_each_object(context, "Service", add).await?) {
            return Ok(Err(error));
        }
    }
    Ok(Ok(servers))
}

enum Listed {
    All,
    /// The member's `spec.namespaces` rules out this cluster-scoped kind.
    OutsideLimits,
    /// The credentials rule out some list.
    Forbidden(RequestError),
}

/// Visits the member's objects of a kind. Manifests count too, because a suspended Work goes on creating its objects.
async fn for_each_object(
    context: &ReconcileContext<'_>,
    kind: &str,
    mut visit: impl FnMut(&Key, &Value),
) -> Result<Result<Listed, RequestError>, ReconcileError> {
    let (kind, session) = (Kind::parse(kind), context.session);
    manifests(context, &kind, None)?.iter().for_each(|(key, manifest)| visit(key, manifest));
    let Ok(resource) = session.discovery.resolve(&kind, None) else { return Ok(Ok(Listed::All)) };
    let Ok(resource) = session.admit(resource) else { return Ok(Ok(Listed::OutsideLimits)) };
    let mut listed = Listed::All;
    for namespace in session.namespaces.iter().map(String::as_str).chain(session.namespaces.is_empty().then_some("")) {
        let query = ListQuery::whole_objects(namespace, 50);
        let add = |json: &str| {
            let object: Value = serde_json::from_str(json)?;
            let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
            visit(&Key::new(namespace.unwrap_or_default(), name.unwrap_or_default()), &object);
            Ok(())
        };
        match context.list(resource, query, add).await? {
            Ok(()) => {}
            Err(error) if error.code() == Some(403) => listed = Listed::Forbidden(error),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(Ok(listed))
}

/// Like [`for_each_object`], for one Service.
async fn for_service(
    context: &ReconcileContext<'_>,
    key: &Key,
    mut visit: impl FnMut(&Key, &Value),
) -> Result<Result<(), RequestError>, ReconcileError> {
    let kind = Kind::parse("Service");
    let resource = context.session.discovery.resolve(&kind, None);
    let Some(resource) = resource.ok().filter(|_| context.session.reaches(key.namespace())) else { return Ok(Ok(())) };
    manifests(context, &kind, Some(key))?.iter().for_each(|(key, manifest)| visit(key, manifest));
    Ok(match context.send(resource, Request::Get(key)).await? {
        Ok(body) => serde_json::from_slice(&body).map(|service| visit(key, &service)).map_err(RequestError::from),
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(()),
        Err(error) => Err(error),
    })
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
        let namespace = match &webhook {
            BlockingWebhook::Service { service, .. } => Some(service.namespace()),
            _ => None,
        };
        let stopped = stopped_workloads(context, namespace).await?;
        if stopped.is_empty() {
            continue;
        }
        let servers = servers_of(context, [webhook]).await?.map_err(|error| ObjectError::Refused(error.to_string()))?;
        let is_served =
            |found: &&(Key, Value)| servers.iter().any(|server| server.may_be(found.0.namespace(), &found.1));
        if let Some(name) = stopped.iter().find(is_served).map(|(key, _)| key.name()) {
            return Err(ObjectError::Refused(format!(
                "its server {name} is suspended, and could not be resumed once this webhook exists; resume it first"
            )));
        }
    }
    Ok(())
}

/// The workloads that a Work of this member lists, and that a suspension has stopped. `None` is every namespace.
async fn stopped_workloads(
    context: &ReconcileContext<'_>,
    namespace: Option<&str>,
) -> Result<Vec<(Key, Value)>, ObjectError> {
    let mut stopped = Vec::new();
    for work in loaded_works(context)? {
        for manifest in work.spec.readable().iter().filter(|manifest| can_be_server(&manifest.kind)) {
            let key = manifest.key(true, &work.spec.default_namespace);
            let resource = context.session.discovery.resolve(&manifest.kind, None);
            let is_wanted = namespace.is_none_or(|namespace| namespace == key.namespace());
            let Some(resource) = resource.ok().filter(|_| is_wanted) else { continue };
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
            stopped.extend(
                live.filter(|live| pointer::annotation(live, suspend_key) == Some("true")).map(|live| (key, live)),
            );
        }
    }
    Ok(stopped)
}

/// The manifests of this kind in all the member's Works. With `key`, only those of that namespaced object.
fn manifests(context: &ReconcileContext, kind: &Kind, key: Option<&Key>) -> Result<Vec<(Key, Value)>, ReconcileError> {
    let mut found = Vec::new();
    for work in loaded_works(context)? {
        for manifest in work.spec.readable().iter().filter(|manifest| manifest.kind == *kind) {
            let named = manifest.key(true, &work.spec.default_namespace);
            if key.is_none_or(|key| *key == named) {
                found.extend(serde_json::from_str(&manifest.json()).ok().map(|manifest| (named, manifest)));
            }
        }
    }
    Ok(found)
}

/// The member's Works. While one is being read or rendered, it may list a webhook, its kind or its server.
fn loaded_works(context: &ReconcileContext) -> Result<Vec<Arc<WorkSource>>, ReconcileError> {
    let works = context.member().member_cache.works();
    if works.iter().any(|work| work.loading) {
        context.member().wake_on_hub_change(&context.work.key);
        return Err(ReconcileError::NotKnownYet);
    }
    Ok(works)
}
