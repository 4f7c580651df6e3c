//! Handles a request for objects or for a log, from its authorization to the view that answers it.

use std::sync::Arc;

use fleetcast_actors::Member;
use fleetcast_actors::api::annotations::CLUSTER;
use futures::StreamExt;
use http::{StatusCode, header};

use super::access::{POD_LOGS, Right};
use super::endpoint::{Authorization, Body, Endpoint, RequestContext, full_body, streamed_body};
use super::events::{self, Involved};
use super::list::list;
use super::logs;
use super::member_request::Permitted;
use super::options::{Format, Options};
use super::reader::{Reader, kubectl_command};
use super::render::Renderer;
use super::route::{ObjectPath, Route, qualified};
use super::view::View;
use super::watch::watch;
use crate::search::api_error::ApiError;
use crate::search::cache::crd::CrdColumns;
use crate::search::cache::kind::KindCache;
use crate::search::cache::scope::Scope;
use crate::search::kind_name::KindName;
use crate::search::table::Table;

impl RequestContext<'_> {
    fn right(&self, verb: &'static str, resource: String, namespace: Option<&str>) -> Right {
        Right::Read {
            hub_namespace: self.route.hub_namespace.clone(),
            verb,
            resource,
            namespace: namespace.map(str::to_owned),
        }
    }
}

impl Endpoint {
    pub(super) async fn read_objects(
        self: Arc<Self>,
        mut context: RequestContext<'_>,
        path: &ObjectPath,
    ) -> Result<Body, ApiError> {
        let accept = context.request.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let mut options = Options::parse(context.request.uri.query().unwrap_or_default(), accept.unwrap_or_default())?;
        let verb = match (options.watch, &path.name) {
            (true, _) => "watch",
            (false, Some(_)) => "get",
            (false, None) => "list",
        };
        let right = context.right(verb, path.resource(), path.namespace_to_authorize());
        let scope = scope_of(context.route, path, &mut options)?;
        if verb == "list" {
            let is_for_description = options.fields.required("involvedObject.name").is_some()
                || kubectl_command(&context.request.headers) == Some("describe");
            let listed = self.list(&mut context, &right, path, scope, options).await;
            // If a list fails, a description shows "<none>" and no error. kubectl does print warnings.
            let failure = listed.as_ref().err().filter(|_| is_for_description);
            context.warnings.extend(failure.map(|error| format!("{} are not shown: {error}", path.resource())));
            return listed;
        }
        self.access.authorize(&context.user, &right).await?;
        let view = self.view(&mut context, path, scope, options).await?;
        if view.options.watch {
            let authorization = Authorization { endpoint: self, credentials: context.credentials, right };
            Ok(streamed_body(watch(view, authorization).map(Ok)))
        } else {
            view.get().map(full_body)
        }
    }

    async fn list(
        &self,
        context: &mut RequestContext<'_>,
        right: &Right,
        path: &ObjectPath,
        scope: Scope,
        options: Options,
    ) -> Result<Body, ApiError> {
        self.access.authorize(&context.user, right).await?;
        let is_by_name_alone = ["name", "uid"]
            .map(|field| options.fields.required(&format!("involvedObject.{field}")).is_some())
            == [true, false];
        if is_by_name_alone && scope.cluster.is_none() && kubectl_command(&context.request.headers) == Some("describe")
        {
            // kubectl asks this after it has failed to get a Pod, and would succeed with the Events of every member.
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "a name alone does not tell which member's object they are about",
            ));
        }
        if let Some(involved) = self.involved_without_cached_events(context.route, path, &scope, &options).await? {
            let plural = involved.kind.resource().map(|resource| resource.plural.clone()).unwrap_or_default();
            let right =
                context.right("get", qualified(&plural, &involved.kind.name.group), involved.namespace.as_deref());
            // A denial is not reported, since it would show that the object exists.
            if self.allows(&context.user, &right).await? {
                let permit = self.member_requests.permit(&context.route.hub_namespace, events::WEIGHT)?;
                let events = involved.list_events(context.warnings).await?.to_string();
                return Ok(full_body(Permitted::bytes(events, permit)));
            }
        }
        list(self.view(context, path, scope, options).await?).map(streamed_body)
    }

    /// The registered object whose Events a list asks for, unless those Events are registered too.
    async fn involved_without_cached_events(
        &self,
        route: &Route,
        path: &ObjectPath,
        scope: &Scope,
        options: &Options,
    ) -> Result<Option<Involved>, ApiError> {
        if path.resource() != "events" || options.format != Format::Whole || !options.labels.is_empty() {
            return Ok(None);
        }
        let kinds = self.cache.kinds(&route.hub_namespace).await?;
        let events = kinds.get(&KindName::new("v1", "Event"));
        Ok(Involved::find(&kinds, scope, &options.fields).filter(|involved| {
            !events.is_some_and(|events| match &involved.namespace {
                Some(namespace) => events.read().index.covers(&involved.cluster, namespace),
                None => events.read().index.covers_every_namespace(&involved.cluster),
            })
        }))
    }

    pub(super) async fn read_log(
        self: Arc<Self>,
        mut context: RequestContext<'_>,
        pod: &ObjectPath,
    ) -> Result<Body, ApiError> {
        let right = context.right("get", POD_LOGS.to_owned(), pod.namespace.as_deref());
        self.access.authorize(&context.user, &right).await?;
        let mut options = Options::default();
        let scope = scope_of(context.route, pod, &mut options)?;
        let view = self.view(&mut context, pod, scope, options).await?;
        let authorization = Authorization { endpoint: self, credentials: context.credentials, right };
        logs::stream(view, context.request.uri.query().unwrap_or_default(), authorization).await.map(streamed_body)
    }

    /// The registered kind that a path names. If there is none, the error has this `code`.
    async fn find_kind(
        &self,
        hub_namespace: &str,
        path: &ObjectPath,
        code: StatusCode,
    ) -> Result<Arc<KindCache>, ApiError> {
        let mut kinds = self.cache.kinds(hub_namespace).await?;
        kinds.retain(|name, _| name.group == path.group && name.version == path.version);
        let has_plural =
            |kind: &&Arc<KindCache>| kind.resource().is_some_and(|resource| resource.plural == path.plural);
        let find = || kinds.values().find(has_plural);
        if find().is_none() {
            futures::future::join_all(kinds.values().map(|kind| kind.wait_for_discovery())).await;
        }
        if let Some(kind) = find() {
            return Ok(kind.clone());
        }
        let resource = path.resource();
        // A kind's plural comes from a member. Until a member has answered, the resource may still be registered.
        if kinds.values().any(|kind| kind.resource().is_none() && kind.has_unanswered_member()) {
            let message =
                format!("{resource} may be registered, but no member has answered: see the registry's status");
            return Err(ApiError::unavailable(message));
        }
        let message = format!(
            "{resource} are not searchable: no ResourceRegistry in {hub_namespace:?} selects a member with them"
        );
        Err(ApiError::new(code, message))
    }

    async fn view(
        &self,
        context: &mut RequestContext<'_>,
        path: &ObjectPath,
        scope: Scope,
        options: Options,
    ) -> Result<View, ApiError> {
        let Route { hub_namespace, has_unique_names, .. } = context.route;
        let reader = Reader::of(&context.request.headers, &options, path.name.is_some());
        // These clients would take a 404 to mean that their object does not exist.
        let unknown =
            if reader == Reader::Wait || path.name.is_some() { StatusCode::FORBIDDEN } else { StatusCode::NOT_FOUND };
        let kind = self.find_kind(hub_namespace, path, unknown).await?;
        let resource = path.resource();
        let is_namespaced = kind.read().is_namespaced();
        if !is_namespaced && path.namespace.is_some() {
            return Err(ApiError::not_found(format!("{resource} are not in namespaces")));
        }
        if is_namespaced && path.namespace.is_none() && path.name.is_some() {
            return Err(ApiError::not_found(format!("{resource} are named within a namespace")));
        }
        let members = self.fleet.members();
        let mut members = members.iter().filter(|member| member.namespace() == hub_namespace).map(Member::name);
        let unselected = match &scope.cluster {
            Some(cluster) if !members.any(|member| member == cluster) => {
                return Err(ApiError::new(
                    unknown,
                    format!("hub namespace {hub_namespace:?} has no member {cluster:?}"),
                ));
            }
            Some(_) => None,
            None => kind.unselected(members),
        };
        kind.wait_for_sync(&scope).await;
        let gaps = kind.gaps(&scope);
        context.warnings.extend(gaps.iter().chain(&unselected).map(|gap| gap.warning.clone()));

        let mut definition = CrdColumns::default();
        if matches!(options.format, Format::Table(_)) || options.fields.reads_bodies() {
            match self.crds.get(hub_namespace, &kind, &resource).await {
                Ok(found) => definition = found,
                Err(why) => context.warnings.push(why),
            }
        }
        let fields = options.fields.for_resource(&resource, &definition.selectable)?;
        let table = Table::new(&kind.name, &definition.columns);
        // Other objects and the paths name a Namespace, and tools let their users choose one from its list.
        let keeps_names = *has_unique_names && resource == "namespaces";
        if keeps_names && reader == Reader::Cache {
            context
                .warnings
                .push("Namespaces keep their names, so this client shows one member's for each name".into());
        }
        let renderer = Renderer {
            kind: kind.name.clone(),
            format: options.format,
            table,
            has_unique_names: *has_unique_names && !keeps_names,
        };
        let needs_distinct_names = scope.cluster.is_none()
            && match reader {
                Reader::Plain => false,
                Reader::Cache => !has_unique_names,
                Reader::Wait => !renderer.has_unique_names || scope.name.is_some(),
            };
        let hub_namespace = hub_namespace.clone();
        let view = View { kind, scope, options, fields, renderer, reader, hub_namespace, needs_distinct_names };
        view.check_complete(&gaps)?;
        Ok(view)
    }
}

/// Also turns each `NAME@MEMBER` in `options` into `NAME`.
fn scope_of(route: &Route, path: &ObjectPath, options: &mut Options) -> Result<Scope, ApiError> {
    let (mut name, mut members) = (path.name.as_deref(), Vec::from_iter(route.cluster.clone()));
    if route.has_unique_names && path.resource() != "namespaces" {
        members = options.fields.take_members()?;
        members.extend(options.labels.required(CLUSTER).map(str::to_owned));
        if let Some((plain, member)) = name.and_then(|name| name.rsplit_once('@')) {
            name = Some(plain);
            members.push(member.to_owned());
        }
        members.dedup();
    }
    if members.len() > 1 {
        return Err(ApiError::bad_request("the names in a request must be of one member"));
    }
    let name = name.or(options.fields.name()).map(str::to_owned);
    Ok(Scope { cluster: members.pop(), namespace: path.namespace.clone(), name })
}
