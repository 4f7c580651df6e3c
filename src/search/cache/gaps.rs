//! What an answer leaves out, or may have wrong.

use std::sync::Arc;

use fleetcast_actors::api::RegistryState;
use http::StatusCode;

use super::kind::{KindCache, KindState, MemberSync};
use super::scope::Scope;
use crate::messages::some_of;
use crate::search::api_error::ApiError;

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub warning: String,
    /// Set if search does not know all that the request names. It must then not say that an object is absent or done.
    code: Option<StatusCode>,
}

/// Fails if `gaps` keep search from knowing whether `claim` is true.
pub fn check_known(gaps: &[Gap], claim: &str) -> Result<(), ApiError> {
    let unknown = gaps.iter().find_map(|gap| Some((gap.code?, &gap.warning)));
    unknown.map_or(Ok(()), |(code, why)| Err(ApiError::new(code, format!("search cannot tell {claim}: {why}"))))
}

type Members<'a> = Vec<(&'a Arc<str>, &'a MemberSync)>;

impl KindCache {
    pub fn gaps(&self, scope: &Scope) -> Vec<Gap> {
        let (state, kind) = (self.read(), &self.name.kind);
        let namespace = scope.namespace.as_deref().unwrap_or_default();
        let (covered, uncovered): (Members, Members) = (state.members.iter())
            .filter(|(cluster, _)| scope.has_cluster(cluster))
            .partition(|(cluster, _)| state.index.covers(cluster, namespace));

        let unregistered = match (covered.is_empty(), names(&uncovered, |_, _| true), &scope.cluster) {
            (true, None, Some(cluster)) => Some(format!("no ResourceRegistry selects member {cluster} for {kind}")),
            (true, None, None) => Some(format!("no ResourceRegistry selects any member for {kind}")),
            (true, Some(_), _) => Some(format!(
                "namespace '{namespace}' is not registered for {kind}: add it to a ResourceRegistry to search it"
            )),
            (false, Some(on), _) => Some(format!("namespace '{namespace}' is not registered for {kind} on {on}")),
            (false, None, _) => None,
        };
        let forbidden = unregistered.into_iter().chain(beyond_limits(&state, scope, &covered));
        let mut gaps = Vec::from_iter(forbidden.map(|warning| Gap { warning, code: Some(StatusCode::FORBIDDEN) }));

        let is_partial = |cluster: &str, source: &MemberSync| {
            !state.index.covers_every_namespace(cluster) || !source.member.limited_to().is_empty()
        };
        if let Some(on) = names(&covered, is_partial).filter(|_| scope.namespace.is_none() && state.is_namespaced()) {
            let warning = format!("only some namespaces are searched for {kind} on {on}");
            gaps.push(Gap { warning, code: Some(StatusCode::FORBIDDEN) });
        }
        let unavailable = Some(StatusCode::SERVICE_UNAVAILABLE);
        for (unsynced, code, meaning) in [
            (
                RegistryState::Stale,
                unavailable,
                "stale, so objects may be out of date or missing; the registry's status says why",
            ),
            (RegistryState::Syncing, unavailable, "not synced yet, so objects may be missing"),
            (RegistryState::NotServed, None, "this kind is not served there"),
        ] {
            if let Some(names) = names(&covered, |_, source| source.state == unsynced) {
                let noun = if names.contains(',') { "members" } else { "member" };
                gaps.push(Gap { warning: format!("{noun} {names}: {meaning}"), code });
            }
        }
        gaps
    }

    /// Set if the kind is registered for some of the hub namespace's `members`, and not for all.
    pub fn unselected<'a>(&self, members: impl Iterator<Item = &'a str>) -> Option<Gap> {
        let state = self.read();
        let others = Vec::from_iter(members.filter(|name| !state.members.contains_key(*name)).map(str::to_owned));
        let warning =
            format!("{} is not searched on {}, which no ResourceRegistry selects", self.name.kind, some_of(&others));
        (!others.is_empty() && !state.members.is_empty()).then_some(Gap { warning, code: None })
    }
}

/// `None` if no member passes the test.
fn names(members: &Members, test: impl Fn(&str, &MemberSync) -> bool) -> Option<String> {
    let passing = members.iter().filter(|(name, source)| test(name, source));
    let names = Vec::from_iter(passing.map(|(name, _)| name.to_string()));
    (!names.is_empty()).then(|| some_of(&names))
}

fn beyond_limits(state: &KindState, scope: &Scope, covered: &Members) -> Option<String> {
    let on = names(covered, |cluster, source| match &scope.namespace {
        Some(namespace) => !source.allows_namespace(namespace),
        None => {
            state.is_namespaced() && state.index.named_namespaces(cluster).any(|named| !source.allows_namespace(named))
        }
    })?;
    let what = scope.namespace.as_ref().map_or("a registered namespace".into(), |name| format!("namespace '{name}'"));
    Some(format!("{what} is not searched on {on}: it is not in spec.namespaces of the MemberCluster"))
}
