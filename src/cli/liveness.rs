//! Whether a manager keeps the statuses of a hub namespace current, judged from the namespace's Lease.

use std::time::Duration;

use fleetcast_actors::api::{LEASE_NAME, annotations::NO_ELECTION};
use futures::{Stream, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::{output, server::Server};

/// A Lease lapses with no event, so it is polled.
pub const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// The Lease is being renewed, or the manager uses none.
    NoSignOfTrouble,
    Lapsed,
    /// The user may not read the Lease.
    Forbidden,
    /// The hub did not answer.
    NotKnown,
}

impl Liveness {
    pub async fn read(hub: &Server) -> Self {
        Self::read_in(hub, &hub.namespace).await
    }

    pub async fn read_in(hub: &Server, namespace: &str) -> Self {
        match hub.objects_in::<Lease>(namespace).get_with_server_time(LEASE_NAME).await {
            Ok(Some((lease, now))) if has_lapsed(&lease, now) => Self::Lapsed,
            Ok(_) => Self::NoSignOfTrouble,
            Err(error) if error.is_denial() => Self::Forbidden,
            Err(_) => Self::NotKnown,
        }
    }

    /// Yields the state once a second. It ends if the Lease may not be read.
    pub fn poll(self, hub: &Server) -> impl Stream<Item = Self> {
        stream::unfold(self, async |last| {
            if last == Self::Forbidden {
                return None;
            }
            tokio::time::sleep(POLL_EVERY).await;
            let now = Self::read(hub).await;
            Some((now, now))
        })
    }

    /// Set if the statuses cannot be relied on.
    pub fn problem(self, namespace: &str) -> Option<String> {
        match self {
            Self::Lapsed => Some(format!(
                "no manager is running for the namespace {namespace}, so the status is stale: its Lease has lapsed"
            )),
            Self::NotKnown => Some("cannot read the manager's Lease, so the status may be stale".to_owned()),
            Self::NoSignOfTrouble | Self::Forbidden => None,
        }
    }

    pub fn warn_if_forbidden(self) {
        if self == Self::Forbidden {
            output::warn(&format!("cannot tell whether a manager is running; ask for `get` on the Lease {LEASE_NAME}"));
        }
    }
}

/// `now` is by the hub's clock.
fn has_lapsed(lease: &Lease, now: Timestamp) -> bool {
    if lease.annotations().contains_key(NO_ELECTION) {
        return false;
    }
    let spec = lease.spec.clone().unwrap_or_default();
    // `renewTime` is by the manager's clock, which in pull mode is on another cluster. The hub records its own time.
    let renewal = lease.managed_fields().iter().find(|entry| {
        let owns_time = entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:spec"]["f:renewTime"].is_null());
        owns_time && entry.manager.as_deref() == Some("fleetcast")
    });
    let renewed = renewal.and_then(|entry| Some(entry.time.as_ref()?.0)).or(spec.renew_time.map(|time| time.0));
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or_default().into());
    spec.holder_identity.is_none_or(|holder| holder.is_empty())
        || renewed.is_none_or(|renewed| now.duration_since(renewed) > duration)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_lease_lapses_by_the_hubs_clock_whatever_the_managers_clock_says() {
        let has_lapsed = |holder: Value, by_manager: &str, by_hub: &str, annotations: Value| {
            let entry = json!({
                "manager": "fleetcast", "time": format!("2026-01-01T{by_hub}Z"), "fieldsV1": {"f:spec": {"f:renewTime": {}}},
            });
            let renewed = format!("2026-01-01T{by_manager}.000000Z");
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
            let lease = json!({"metadata": {"managedFields": [entry], "annotations": annotations}, "spec": spec});
            has_lapsed(&serde_json::from_value(lease).unwrap(), "2026-01-01T12:00:00Z".parse().unwrap())
        };
        assert!(!has_lapsed(json!("a"), "11:00:00", "11:59:45", json!({})));
        assert!(has_lapsed(json!("a"), "13:00:00", "11:59:44", json!({})));
        assert!(has_lapsed(json!(null), "12:00:00", "12:00:00", json!({})));
        assert!(!has_lapsed(json!("a"), "11:00:00", "11:00:00", json!({NO_ELECTION: "true"})));
    }
}
