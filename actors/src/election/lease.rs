//! Decides whether a Lease may be acquired. The timestamps in a Lease are never read, so the managers' clocks need not
//! agree.

use std::time::{Duration, Instant};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;

use crate::{api::annotations::NO_ELECTION, fleet::HubIdentity};

const HUB_ID: &str = "fleetcast.io/hub-id";
const API: &str = "fleetcast.io/api";

pub struct Candidate {
    pub identity: String,
    pub lease_name: String,
    /// Recorded in the Lease, if the Lease is for one hub namespace.
    pub hub: Option<HubIdentity>,
    pub lease_duration: Duration,
}

#[derive(Debug, PartialEq)]
pub enum LeaseDecision {
    Acquire,
    /// The named holder may still be writing.
    Wait(String),
    /// Managers with this different flag serve the namespace. Taking over would change the ownership marks on all of
    /// the namespace's objects.
    FlagMismatch(String),
}

/// Another manager's Lease at its last observed change, like client-go's `observedRecord`.
pub struct ObservedLease {
    holder: String,
    version: Option<String>,
    pub expires: Instant,
}

impl ObservedLease {
    /// Whether `lease` is the observed version or an earlier one. A watch that is behind delivers those.
    pub fn includes(&self, lease: &Lease) -> bool {
        let [observed, other] =
            [&self.version, &lease.metadata.resource_version].map(|version| version.as_ref()?.parse::<u64>().ok());
        observed.zip(other).is_some_and(|(observed, other)| other <= observed)
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    /// Updates `observed` from `lease`, and decides. `now` must be later than the reply that returned `lease`.
    pub fn decide(&self, lease: Option<&Lease>, observed: &mut Option<ObservedLease>, now: Instant) -> LeaseDecision {
        // If the Lease was deleted, the last observation still counts, because deleting a Lease does not stop its
        // holder.
        if let Some(lease) = lease {
            let unchanged = observed.take().filter(|observed| observed.version == lease.metadata.resource_version);
            *observed = unchanged.or_else(|| self.observe(lease, now));
            for (key, flag, ours) in self.marks() {
                if let Some(theirs) = lease.annotations().get(key).filter(|theirs| *theirs != ours) {
                    return LeaseDecision::FlagMismatch(format!("{flag}={theirs}"));
                }
            }
        }
        match observed {
            Some(observed) if now < observed.expires => LeaseDecision::Wait(observed.holder.clone()),
            _ => LeaseDecision::Acquire,
        }
    }

    /// Each annotation that the Lease must agree with, the manager's flag for it, and its value.
    fn marks(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.hub.iter().flat_map(|hub| [(HUB_ID, "--hub-id", hub.hub_id.as_str()), (API, "--api", hub.api)])
    }

    fn observe(&self, lease: &Lease, now: Instant) -> Option<ObservedLease> {
        let holder = holder(lease).filter(|holder| *holder != self.identity)?.to_owned();
        // Use the holder's lease duration. The holder's renew deadline is shorter than that duration, but may be longer
        // than ours.
        let seconds = lease.spec.as_ref()?.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let expires = now + seconds.map_or(self.lease_duration, Duration::from_secs);
        Some(ObservedLease { holder, version: lease.metadata.resource_version.clone(), expires })
    }

    /// Returns `lease` with this manager as its holder, renewed at `time`.
    pub fn acquired(&self, mut lease: Lease, time: jiff::Timestamp) -> Lease {
        let is_renewal = holder(&lease) == Some(&self.identity);
        lease.metadata.name = Some(self.lease_name.clone());
        lease.metadata.managed_fields = None;
        lease.annotations_mut().extend(self.marks().map(|(key, _, value)| (key.to_owned(), value.to_owned())));
        lease.annotations_mut().remove(NO_ELECTION);
        let spec = lease.spec.get_or_insert_default();
        if !is_renewal {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(MicroTime(time));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(MicroTime(time));
        spec.lease_duration_seconds = Some(self.lease_duration.as_secs_f64().ceil() as i32);
        lease
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn candidate(identity: &str, seconds: u32) -> Candidate {
        let hub = Some(HubIdentity { hub_id: "hub".into(), api: "native" });
        Candidate { identity: identity.into(), lease_name: "fleetcast".into(), hub, lease_duration: SECOND * seconds }
    }

    /// The Lease's timestamps are from 1970, which must not matter.
    fn held_by(holder: &Candidate, version: &str) -> Lease {
        let mut lease = holder.acquired(Lease::default(), jiff::Timestamp::UNIX_EPOCH);
        lease.metadata.resource_version = Some(version.into());
        lease
    }

    fn wait() -> LeaseDecision {
        LeaseDecision::Wait("other".into())
    }

    #[test]
    fn a_version_up_to_the_observed_one_is_no_renewal() {
        let (other, mut observed) = (candidate("other", 5), None);
        candidate("me", 5).decide(Some(&held_by(&other, "10")), &mut observed, Instant::now());
        let is_included = |version| observed.as_ref().unwrap().includes(&held_by(&other, version));
        assert_eq!(["9", "10", "11", "opaque"].map(is_included), [true, true, false, false]);
    }

    #[test]
    fn a_lease_is_acquired_only_after_it_is_unchanged_for_its_holders_duration() {
        let (me, other, start, mut observed) = (candidate("me", 5), candidate("other", 60), Instant::now(), None);
        let mut decide = |version, at| me.decide(Some(&held_by(&other, version)), &mut observed, start + SECOND * at);
        assert_eq!(
            [decide("1", 0), decide("1", 59), decide("2", 60), decide("2", 119)],
            [wait(), wait(), wait(), wait()]
        );
        assert_eq!(decide("2", 120), LeaseDecision::Acquire);
    }

    #[test]
    fn a_new_or_released_or_own_lease_is_taken_at_once() {
        let (me, now, mut observed) = (candidate("me", 15), Instant::now(), None);
        assert_eq!(me.decide(None, &mut observed, now), LeaseDecision::Acquire);
        assert_eq!(me.decide(Some(&held_by(&candidate("other", 15), "1")), &mut observed, now), wait());
        assert_eq!(me.decide(Some(&held_by(&candidate("", 15), "2")), &mut observed, now), LeaseDecision::Acquire);
        assert_eq!(me.decide(Some(&held_by(&me, "3")), &mut observed, now), LeaseDecision::Acquire);
    }

    #[test]
    fn a_deleted_lease_is_acquired_only_after_it_would_have_expired() {
        let (me, start, mut observed) = (candidate("me", 15), Instant::now(), None);
        me.decide(Some(&held_by(&candidate("other", 15), "1")), &mut observed, start);
        assert_eq!(me.decide(None, &mut observed, start + SECOND * 14), wait());
        assert_eq!(me.decide(None, &mut observed, start + SECOND * 15), LeaseDecision::Acquire);
    }

    #[test]
    fn the_released_lease_of_another_hub_id_or_api_is_not_taken() {
        let decide = |other| candidate("me", 15).decide(Some(&held_by(&other, "1")), &mut None, Instant::now());
        let of = |hub_id: &str, api| Candidate {
            hub: Some(HubIdentity { hub_id: hub_id.into(), api }),
            ..candidate("", 15)
        };
        assert_eq!(decide(of("west", "native")), LeaseDecision::FlagMismatch("--hub-id=west".into()));
        assert_eq!(decide(of("hub", "karmada")), LeaseDecision::FlagMismatch("--api=karmada".into()));
    }

    #[test]
    fn a_duration_is_rounded_up_so_that_others_never_wait_too_little() {
        let me = Candidate { lease_duration: Duration::from_millis(1500), ..candidate("me", 0) };
        assert_eq!(held_by(&me, "1").spec.unwrap().lease_duration_seconds, Some(2));
    }
}
