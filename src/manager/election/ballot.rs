//! Whether a Lease may be taken. No timestamp in it is ever read, so clocks need not agree.

use std::time::{Duration, Instant};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;

pub const LEASE_NAME: &str = "fleetcast";
const HUB_ID: &str = "fleetcast.io/hub-id";
const API: &str = "fleetcast.io/api";

pub struct Candidate {
    pub identity: String,
    pub hub_id: String,
    pub api: &'static str,
    pub lease_duration: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Take,
    /// This holder may still be writing.
    Wait(String),
    /// Managers with this other flag serve the namespace. Taking over would put other marks on all its objects.
    Foreign(String),
}

/// Another manager's hold on a Lease, as it was last seen to change.
pub struct Sighting {
    holder: String,
    version: Option<String>,
    expires: Instant,
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    /// `now` must be later than the reply that brought `lease`.
    pub fn judge(&self, lease: Option<&Lease>, seen: &mut Option<Sighting>, now: Instant) -> Verdict {
        // Deleting a Lease does not stop its holder, so the last sighting stands.
        if let Some(lease) = lease {
            let unchanged = seen.take().filter(|seen| seen.version == lease.metadata.resource_version);
            *seen = unchanged.or_else(|| self.sight(lease, now));
            for (key, flag, ours) in [(HUB_ID, "--hub-id", self.hub_id.as_str()), (API, "--api", self.api)] {
                if let Some(theirs) = lease.annotations().get(key).filter(|theirs| *theirs != ours) {
                    return Verdict::Foreign(format!("{flag}={theirs}"));
                }
            }
        }
        match seen {
            Some(seen) if now < seen.expires => Verdict::Wait(seen.holder.clone()),
            _ => Verdict::Take,
        }
    }

    fn sight(&self, lease: &Lease, now: Instant) -> Option<Sighting> {
        let holder = holder(lease).filter(|holder| *holder != self.identity)?.to_owned();
        // The holder's own duration, since its renew deadline lies within that one and maybe not within ours.
        let seconds = lease.spec.as_ref()?.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let expires = now + seconds.map_or(self.lease_duration, Duration::from_secs);
        Some(Sighting { holder, version: lease.metadata.resource_version.clone(), expires })
    }

    /// `lease` as it is once we have taken or renewed it.
    pub fn sign(&self, mut lease: Lease, time: jiff::Timestamp) -> Lease {
        let is_renewal = holder(&lease) == Some(&self.identity);
        lease.metadata.name = Some(LEASE_NAME.to_owned());
        lease.metadata.managed_fields = None;
        let marks = [(HUB_ID, self.hub_id.as_str()), (API, self.api)];
        lease.annotations_mut().extend(marks.map(|(key, value)| (key.to_owned(), value.to_owned())));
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
        Candidate { identity: identity.into(), hub_id: "hub".into(), api: "native", lease_duration: SECOND * seconds }
    }

    /// Its timestamps are from 1970, which must not matter.
    fn held_by(holder: &Candidate, version: &str) -> Lease {
        let mut lease = holder.sign(Lease::default(), jiff::Timestamp::UNIX_EPOCH);
        lease.metadata.resource_version = Some(version.into());
        lease
    }

    fn wait() -> Verdict {
        Verdict::Wait("other".into())
    }

    #[test]
    fn a_lease_is_taken_only_after_it_has_stood_still_for_its_holders_duration() {
        let (me, other, start, mut seen) = (candidate("me", 5), candidate("other", 60), Instant::now(), None);
        let mut judge = |version, at| me.judge(Some(&held_by(&other, version)), &mut seen, start + SECOND * at);
        assert_eq!([judge("1", 0), judge("1", 59), judge("2", 60), judge("2", 119)], [wait(), wait(), wait(), wait()]);
        assert_eq!(judge("2", 120), Verdict::Take);
    }

    #[test]
    fn a_new_or_released_or_own_lease_is_taken_at_once() {
        let (me, now, mut seen) = (candidate("me", 15), Instant::now(), None);
        assert_eq!(me.judge(None, &mut seen, now), Verdict::Take);
        assert_eq!(me.judge(Some(&held_by(&candidate("other", 15), "1")), &mut seen, now), wait());
        assert_eq!(me.judge(Some(&held_by(&candidate("", 15), "2")), &mut seen, now), Verdict::Take);
        assert_eq!(me.judge(Some(&held_by(&me, "3")), &mut seen, now), Verdict::Take);
    }

    #[test]
    fn a_deleted_lease_is_waited_out() {
        let (me, start, mut seen) = (candidate("me", 15), Instant::now(), None);
        me.judge(Some(&held_by(&candidate("other", 15), "1")), &mut seen, start);
        assert_eq!(me.judge(None, &mut seen, start + SECOND * 14), wait());
        assert_eq!(me.judge(None, &mut seen, start + SECOND * 15), Verdict::Take);
    }

    #[test]
    fn the_released_lease_of_another_hub_id_or_api_is_not_taken() {
        let judge = |other| candidate("me", 15).judge(Some(&held_by(&other, "1")), &mut None, Instant::now());
        let (hub_id, api) = ("west".to_owned(), "karmada");
        assert_eq!(judge(Candidate { hub_id, ..candidate("", 15) }), Verdict::Foreign("--hub-id=west".into()));
        assert_eq!(judge(Candidate { api, ..candidate("", 15) }), Verdict::Foreign("--api=karmada".into()));
    }

    #[test]
    fn a_duration_is_rounded_up_so_that_others_never_wait_too_little() {
        let me = Candidate { lease_duration: Duration::from_millis(1500), ..candidate("me", 0) };
        assert_eq!(held_by(&me, "1").spec.unwrap().lease_duration_seconds, Some(2));
    }
}
