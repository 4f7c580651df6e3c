//! When a Flagger Canary's phase can be believed.
//!
//! Flagger looks at a Canary's target once in each analysis interval, and records no generation. Until it has looked, the
//! Canary has the phase of the release before, and the target has no replicas that could fail.

use jiff::SignedDuration;
use serde_json::Value;

use crate::object::identity::{Identity, Key, Kind};

/// The title of the built-in policy that judges a Canary by its phase.
pub(crate) const CANARY_POLICY: &str = "built-in policy flagger-canary";
const DEFAULT_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// Flagger does not go below this interval.
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// The workload that the Canary analyses. `None` if the Canary is suspended, so that no analysis will come.
pub(crate) fn target(canary: &Value) -> Option<Identity> {
    let reference = Some(&canary["spec"]["targetRef"]).filter(|_| canary["spec"]["suspend"] != true)?;
    let (kind, _) = Kind::of(reference["apiVersion"].as_str().unwrap_or("apps/v1"), reference["kind"].as_str()?);
    Some(Identity { kind, key: Key::new(canary["metadata"]["namespace"].as_str()?, reference["name"].as_str()?) })
}

/// How long after a change of the target the phase may still be about the release before. That is two intervals, since
/// Flagger may use the first to finish a promotion.
pub(crate) fn longest_lag(canary: &Value) -> SignedDuration {
    let interval = canary["spec"]["analysis"]["interval"].as_str().and_then(|text| text.parse().ok());
    interval.unwrap_or(DEFAULT_INTERVAL).max(SHORTEST_INTERVAL).saturating_mul(2)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_lag_is_two_of_the_intervals_that_flagger_uses() {
        for (interval, seconds) in [(json!("1m30s"), 180), (json!("1s"), 20), (json!("soon"), 120), (Value::Null, 120)]
        {
            assert_eq!(longest_lag(&json!({"spec": {"analysis": {"interval": interval}}})).as_secs(), seconds);
        }
    }

    #[test]
    fn a_suspended_canary_has_no_target() {
        let canary = |suspend: bool| {
            let spec = json!({"suspend": suspend, "targetRef": {"kind": "Deployment", "name": "web"}});
            json!({"metadata": {"namespace": "shop"}, "spec": spec})
        };
        let web = Identity { kind: Kind::parse("Deployment.apps"), key: Key::new("shop", "web") };
        assert_eq!([target(&canary(false)), target(&canary(true))], [Some(web), None]);
    }
}
