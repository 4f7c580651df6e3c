//! Who asks for a Work to be suspended now: its annotation, its schedule, or those of its member.

use std::time::Duration;

use jiff::Timestamp;

use super::schedule::{MAX_SCHEDULE_BYTES, Schedule};
use crate::runtime::wait_for_clock;
use crate::{
    api::annotations::{AWAKE, AWAKE_UNTIL, ON_SUSPEND, SUSPENDED},
    object::text::clip_to,
};

/// The value of the suspend annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SuspendRequest {
    #[default]
    Run,
    Suspend,
    /// The annotation is neither true nor false. That is reported, and changes nothing.
    Invalid,
}

impl SuspendRequest {
    pub fn read(annotation: Option<&str>) -> Self {
        match annotation {
            None | Some("false") => Self::Run,
            Some("true") => Self::Suspend,
            Some(_) => Self::Invalid,
        }
    }

    /// Whether to be suspended. `None` if the annotation is invalid.
    pub fn is_requested(self) -> Option<bool> {
        (self != Self::Invalid).then_some(self == Self::Suspend)
    }
}

/// The other annotations of a hub resource that bear on its suspension, as they are written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SuspendOptions(Option<Box<[Option<String>; 3]>>);

impl SuspendOptions {
    pub const KEYS: [&str; 3] = [AWAKE, AWAKE_UNTIL, ON_SUSPEND];

    pub fn read(annotation: impl Fn(&str) -> Option<String>) -> Self {
        // What is clipped is still too long to be valid.
        let values = Self::KEYS.map(|key| annotation(key).map(|value| clip_to(value, 2 * MAX_SCHEDULE_BYTES)));
        Self(values.iter().any(Option::is_some).then(|| values.into()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?[Self::KEYS.iter().position(|known| *known == key)?].as_deref()
    }

    /// These options, with each invalid one replaced by its value in `fallback`.
    pub fn or_if_invalid(&self, fallback: &Self) -> Self {
        Self::read(|key| if self.problem(key).is_some() { fallback } else { self }.get(key).map(str::to_owned))
    }

    /// A sentence for each invalid option.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let explain =
            |key| Some(format!("the annotation {key} is invalid, so it changes nothing: {}", self.problem(key)?));
        Self::KEYS.into_iter().filter_map(explain)
    }

    /// Why the value of this option is invalid.
    pub fn problem(&self, key: &str) -> Option<String> {
        let value = self.get(key)?;
        match key {
            AWAKE => value.parse::<Schedule>().err().map(|error| error.to_string()),
            AWAKE_UNTIL => {
                self.awake_until().is_none().then(|| "it must be a time, such as 2030-01-31T18:00:00Z".into())
            }
            _ => self.ignores_member().is_none().then(|| "here its only value is Ignore".into()),
        }
    }

    fn awake_until(&self) -> Option<Timestamp> {
        self.get(AWAKE_UNTIL)?.trim().parse().ok()
    }

    /// `None` if the annotation is invalid.
    fn ignores_member(&self) -> Option<bool> {
        self.get(ON_SUSPEND).map_or(Some(false), |value| (value.trim() == "Ignore").then_some(true))
    }
}

/// What one Work, WorkSet or MemberCluster says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SuspendSettings<'a> {
    pub request: SuspendRequest,
    pub options: &'a SuspendOptions,
}

impl SuspendSettings<'_> {
    /// A sentence for each invalid annotation.
    pub fn problems(self, suspend_key: &str) -> impl Iterator<Item = String> {
        let invalid = (self.request == SuspendRequest::Invalid)
            .then(|| format!("the annotation {suspend_key} must be \"true\" or \"false\", so it changes nothing"));
        invalid.into_iter().chain(self.options.problems())
    }

    /// The end of a `resume --for` that is in force.
    pub fn awake_until(self, now: Timestamp) -> Option<Timestamp> {
        self.options.awake_until().filter(|until| *until > now)
    }

    /// When to look at these settings again, since time alone may have changed what they ask.
    pub fn recheck_after(self, now: Timestamp) -> Option<Duration> {
        let schedule = self.options.get(AWAKE).and_then(|text| text.parse::<Schedule>().ok());
        let next =
            self.awake_until(now).or(schedule.map(|schedule| schedule.next_boundary(now).unwrap_or(Timestamp::MAX)));
        Some(wait_for_clock(next?, now))
    }

    /// Whether the annotation and the schedule each ask for a suspension. `None` for one that is invalid.
    fn requests(self, now: Timestamp) -> [Option<bool>; 2] {
        if self.awake_until(now).is_some() {
            return [Some(false); 2];
        }
        let is_asleep = |text: &str| text.parse::<Schedule>().ok().map(|schedule| !schedule.is_awake(now));
        [self.request.is_requested(), self.options.get(AWAKE).map_or(Some(false), is_asleep)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Requester {
    Annotation,
    Schedule,
    MemberAnnotation,
    MemberSchedule,
}

/// Whether each [`Requester`] asks for a suspension. `None` for one whose annotation is invalid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SuspendRequests([Option<bool>; 4]);

impl SuspendRequests {
    const REQUESTERS: [Requester; 4] =
        [Requester::Annotation, Requester::Schedule, Requester::MemberAnnotation, Requester::MemberSchedule];

    /// `own` are the settings of a Work or WorkSet.
    pub fn at(now: Timestamp, own: SuspendSettings, member: Option<SuspendSettings>) -> Self {
        let [annotation, schedule] = own.requests(now);
        let of_member = member.filter(|_| own.awake_until(now).is_none());
        let [member_annotation, member_schedule] = of_member
            .map_or([Some(false); 2], |member| member.requests(now))
            .map(|asks| match own.options.ignores_member() {
                Some(true) => Some(false),
                Some(false) => asks,
                // A misspelt exemption must not stop what it was meant to keep running.
                None => asks.filter(|asks| !asks),
            });
        Self([annotation, schedule, member_annotation, member_schedule])
    }

    /// Whether to be suspended. `None` if that depends on an invalid annotation.
    pub fn is_suspended(self) -> Option<bool> {
        if self.0.contains(&Some(true)) { Some(true) } else { (!self.0.contains(&None)).then_some(false) }
    }

    /// Each invalid annotation goes on asking what it asked in `earlier`.
    pub fn after(self, earlier: Self) -> Self {
        let known = Self(std::array::from_fn(|index| self.0[index].or(earlier.0[index])));
        // An invalid annotation of unknown effect must not keep the Work suspended after the valid one stops asking.
        if known.is_suspended() == Some(true) { known.assuming(false) } else { known }
    }

    /// For invalid annotations of which no earlier value is known.
    pub fn assuming(self, asks: bool) -> Self {
        Self(self.0.map(|known| known.or(Some(asks))))
    }

    pub fn requesters(self) -> impl Iterator<Item = Requester> {
        Self::REQUESTERS.into_iter().zip(self.0).filter_map(|(requester, asks)| asks?.then_some(requester))
    }
}

/// Whether the annotations of `resource`, or of its `member`, ask for a suspension now. `None` if that depends on an invalid one.
pub fn asks_to_be_suspended(resource: &kube::api::ObjectMeta, member: Option<&kube::api::ObjectMeta>) -> Option<bool> {
    let read = |meta: &kube::api::ObjectMeta| {
        let annotation = |key: &str| meta.annotations.as_ref()?.get(key).cloned();
        (SuspendRequest::read(annotation(SUSPENDED).as_deref()), SuspendOptions::read(annotation))
    };
    let ((request, options), member) = (read(resource), member.map(read));
    let member = member.as_ref().map(|(request, options)| SuspendSettings { request: *request, options });
    SuspendRequests::at(Timestamp::now(), SuspendSettings { request, options: &options }, member).is_suspended()
}

#[cfg(test)]
mod tests {
    use super::{Requester::*, *};

    type Annotations<'a> = &'a [(&'a str, &'a str)];

    const NOON: &str = "2026-01-05T12:00:00Z";
    const ON: (&str, &str) = (SUSPENDED, "true");
    const DAYS: (&str, &str) = (AWAKE, "Mon-Fri 08:00-20:00 UTC");
    const NIGHTS: (&str, &str) = (AWAKE, "Mon-Fri 12:05-08:00 UTC");
    const BAD: (&str, &str) = (AWAKE, "weekdays");
    const WOKEN: (&str, &str) = (AWAKE_UNTIL, "2026-01-05T13:01:00+01:00");
    const EXPIRED: (&str, &str) = (AWAKE_UNTIL, NOON);
    const EXEMPT: (&str, &str) = (ON_SUSPEND, "Ignore");

    fn with<T>(annotations: Annotations, test: impl FnOnce(SuspendSettings) -> T) -> T {
        let find = |key: &str| annotations.iter().find(|found| found.0 == key).map(|found| found.1.to_owned());
        let request = SuspendRequest::read(find(SUSPENDED).as_deref());
        test(SuspendSettings { request, options: &SuspendOptions::read(find) })
    }

    fn requests(own: Annotations, member: Annotations) -> SuspendRequests {
        with(own, |own| with(member, |member| SuspendRequests::at(NOON.parse().unwrap(), own, Some(member))))
    }

    #[test]
    fn any_requester_suspends_unless_the_work_is_exempt_or_woken() {
        let cases: [(Annotations, Annotations, &[Requester]); 12] = [
            (&[], &[], &[]),
            (&[ON, DAYS], &[], &[Annotation]),
            (&[NIGHTS], &[DAYS], &[Schedule]),
            (&[(SUSPENDED, "false"), DAYS], &[ON, NIGHTS], &[MemberAnnotation, MemberSchedule]),
            (&[EXEMPT], &[ON, NIGHTS], &[]),
            (&[EXEMPT, ON, NIGHTS], &[ON], &[Annotation, Schedule]),
            (&[WOKEN, ON, NIGHTS], &[ON, NIGHTS], &[]),
            (&[EXPIRED, NIGHTS], &[EXPIRED, ON], &[Schedule, MemberAnnotation]),
            (&[], &[WOKEN, ON, NIGHTS], &[]),
            (&[ON], &[WOKEN], &[Annotation]),
            (&[BAD], &[ON], &[MemberAnnotation]),
            (&[(AWAKE_UNTIL, "tomorrow"), ON], &[], &[Annotation]),
        ];
        for (own, member, expected) in cases {
            let requests = requests(own, member);
            assert_eq!(requests.requesters().collect::<Vec<_>>(), expected, "{own:?} on {member:?}");
            assert_eq!(requests.is_suspended(), Some(!expected.is_empty()), "{own:?} on {member:?}");
        }
    }

    #[test]
    fn an_invalid_annotation_keeps_its_effect_and_lets_the_others_act() {
        let misspelt = (ON_SUSPEND, "ignore");
        let cases: [&[(Annotations, Annotations, Option<bool>)]; 5] = [
            &[(&[NIGHTS], &[], Some(true)), (&[BAD], &[], Some(true)), (&[DAYS], &[], Some(false))],
            &[
                (&[], &[DAYS], Some(false)),
                (&[], &[BAD], Some(false)),
                (&[ON], &[BAD], Some(true)),
                (&[], &[BAD], Some(false)),
            ],
            &[(&[BAD, ON], &[], Some(true)), (&[BAD], &[], Some(false))],
            &[(&[BAD], &[], None)],
            &[(&[misspelt], &[], Some(false)), (&[misspelt], &[ON], Some(false))],
        ];
        for steps in cases {
            let mut known = SuspendRequests::default();
            for (own, member, expected) in steps {
                known = requests(own, member).after(known);
                assert_eq!(known.is_suspended(), *expected, "{steps:?}");
            }
        }
    }

    #[test]
    fn only_settings_that_depend_on_the_time_need_a_timer() {
        let cases: [(Annotations, Option<u64>); 6] = [
            (&[ON], None),
            (&[BAD, EXPIRED], None),
            (&[NIGHTS], Some(300)),
            (&[NIGHTS, WOKEN], Some(60)),
            (&[DAYS], Some(600)),
            (&[(AWAKE, "Sat 08:00-09:00 UTC")], Some(600)),
        ];
        for (annotations, seconds) in cases {
            let after = with(annotations, |settings| settings.recheck_after(NOON.parse().unwrap()));
            assert_eq!(after, seconds.map(Duration::from_secs), "{annotations:?}");
        }
    }
}
