//! The hours in which something is awake, such as `Mon-Fri 08:00-20:00 Europe/Berlin`.

use std::{ops::Range, str::FromStr};

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};

use crate::object::text::clip_to;

pub(crate) const MAX_SCHEDULE_BYTES: usize = 1024;
const MINUTES_IN_A_DAY: i64 = 24 * 60;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ScheduleError {
    #[error("it is longer than {MAX_SCHEDULE_BYTES} bytes")]
    TooLong,
    #[error("each span must be days, hours and a time zone, such as Mon-Fri 08:00-20:00 Europe/Berlin")]
    Shape,
    #[error("{0:?} is not a day or a range of days, such as Sat or Mon-Fri")]
    Days(String),
    #[error("{0:?} is not a range of hours, such as 08:00-20:00, or 00:00-24:00 for the whole day")]
    Hours(String),
    #[error("{0:?} is not a time zone, such as Europe/Berlin or UTC")]
    Zone(String),
}

#[derive(Debug)]
pub(crate) struct Schedule(Vec<Span>);

#[derive(Debug)]
struct Span {
    /// The days on which the span begins. Hours that go past midnight end on the next day, whichever that is.
    days: Vec<Weekday>,
    /// Minutes on the wall clock, from the midnight that begins such a day.
    minutes: Range<i64>,
    zone: TimeZone,
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    /// A span that leaves out its zone, or its hours and its zone, has those of the span after it.
    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        if text.len() > MAX_SCHEDULE_BYTES {
            return Err(ScheduleError::TooLong);
        }
        let mut spans: Vec<Span> = Vec::new();
        for span in text.rsplit(',') {
            let words: Vec<&str> = span.split_whitespace().collect();
            spans.push(match (&words[..], spans.last()) {
                ([days, hours, zone], _) => Span::new(days, parse_hours(hours)?, parse_zone(zone)?)?,
                ([days, hours], Some(next)) => Span::new(days, parse_hours(hours)?, next.zone.clone())?,
                ([days], Some(next)) => Span::new(days, next.minutes.clone(), next.zone.clone())?,
                _ => return Err(ScheduleError::Shape),
            });
        }
        Ok(Self(spans))
    }
}

impl Schedule {
    pub fn is_awake(&self, now: Timestamp) -> bool {
        self.periods_around(now).any(|period| period.contains(&now))
    }

    /// The next time at which a span begins or ends, if that is today or tomorrow.
    pub fn next_boundary(&self, now: Timestamp) -> Option<Timestamp> {
        self.periods_around(now).flat_map(|period| [period.start, period.end]).filter(|time| *time > now).min()
    }

    fn periods_around(&self, now: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
        self.0.iter().flat_map(move |span| {
            let today = span.zone.to_datetime(now).date();
            (-1..=1).filter_map(move |offset| span.period_from(today.checked_add(offset.days()).ok()?))
        })
    }
}

impl Span {
    fn new(days: &str, minutes: Range<i64>, zone: TimeZone) -> Result<Self, ScheduleError> {
        Ok(Self { days: parse_days(days).ok_or_else(|| ScheduleError::Days(quotable(days)))?, minutes, zone })
    }

    /// A time that the clocks skip counts as that much later, and one that they repeat counts the first time. So a span
    /// begins and ends only once.
    fn period_from(&self, day: Date) -> Option<Range<Timestamp>> {
        let at = |minutes| {
            let wall_clock = day.to_datetime(Time::midnight()).checked_add(SignedDuration::from_mins(minutes)).ok()?;
            self.zone.to_timestamp(wall_clock).ok()
        };
        self.days.contains(&day.weekday()).then_some(at(self.minutes.start)?..at(self.minutes.end)?)
    }
}

fn parse_days(text: &str) -> Option<Vec<Weekday>> {
    let index =
        |name: &str| DAYS.iter().position(|day| [day, &day[..3]].iter().any(|day| day.eq_ignore_ascii_case(name)));
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (index(first)?, index(last)?);
    Some(Weekday::Monday.cycle_forward().skip(first).take((last + 7 - first) % 7 + 1).collect())
}

fn parse_hours(text: &str) -> Result<Range<i64>, ScheduleError> {
    let minutes = |time: &str| match Time::strptime("%H:%M", time) {
        Ok(time) => Some(i64::from(time.hour()) * 60 + i64::from(time.minute())),
        Err(_) => (time == "24:00").then_some(MINUTES_IN_A_DAY),
    };
    match text.split_once('-').and_then(|(start, end)| minutes(start).zip(minutes(end))) {
        Some((start, end)) if start < end => Ok(start..end),
        Some((start, end)) if start > end && start < MINUTES_IN_A_DAY => Ok(start..end + MINUTES_IN_A_DAY),
        _ => Err(ScheduleError::Hours(quotable(text))),
    }
}

fn parse_zone(name: &str) -> Result<TimeZone, ScheduleError> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| ScheduleError::Zone(quotable(name)))
}

fn quotable(word: &str) -> String {
    clip_to(word.to_owned(), 40)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const OFFICE: &str = "Mon-Fri 08:00-20:00 Europe/Berlin";

    fn time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn a_schedule_is_awake_from_the_start_of_each_span_until_its_end() {
        let nights = "Mon-Fri 20:00-08:00 UTC";
        let two_zones = "Mon 09:00-10:00 Asia/Tokyo, Mon 09:00-10:00 America/New_York";
        // 2026-01-05 is a Monday. Berlin's clocks go forward on 29 March, and back on 25 October.
        let cases = [
            (OFFICE, "2026-01-05T06:59:59Z", false),
            (OFFICE, "2026-01-05T07:00:00Z", true),
            (OFFICE, "2026-01-09T18:59:59Z", true),
            (OFFICE, "2026-01-09T19:00:00Z", false),
            (OFFICE, "2026-01-10T12:00:00Z", false),
            (OFFICE, "2026-03-27T06:30:00Z", false),
            (OFFICE, "2026-03-30T06:30:00Z", true),
            (OFFICE, "2026-10-23T18:30:00Z", false),
            (OFFICE, "2026-10-26T18:30:00Z", true),
            (nights, "2026-01-05T03:00:00Z", false),
            (nights, "2026-01-05T23:00:00Z", true),
            (nights, "2026-01-10T07:59:00Z", true),
            (nights, "2026-01-10T23:00:00Z", false),
            ("Mon 20:00-00:00 UTC", "2026-01-05T23:59:59Z", true),
            ("Mon 20:00-00:00 UTC", "2026-01-06T00:00:00Z", false),
            ("Sat 22:00-06:00 Europe/Berlin", "2026-03-29T03:59:00Z", true),
            ("Sat 22:00-06:00 Europe/Berlin", "2026-03-29T04:00:00Z", false),
            ("Sat 22:00-06:00 Europe/Berlin", "2026-10-25T04:59:00Z", true),
            ("Sun 02:30-12:00 Europe/Berlin", "2026-03-29T01:29:00Z", false),
            ("Sun 02:30-12:00 Europe/Berlin", "2026-03-29T01:30:00Z", true),
            ("Sun 00:00-02:30 Europe/Berlin", "2026-10-25T00:15:00Z", true),
            ("Sun 00:00-02:30 Europe/Berlin", "2026-10-25T01:15:00Z", false),
            ("Fri-Mon 00:00-24:00 UTC", "2026-01-04T12:00:00Z", true),
            ("Fri-Mon 00:00-24:00 UTC", "2026-01-06T00:00:00Z", false),
            ("Mon,Wed 08:00-09:00,Sat 10:00-11:00 UTC", "2026-01-05T08:30:00Z", true),
            ("Mon,Wed 08:00-09:00,Sat 10:00-11:00 UTC", "2026-01-06T08:30:00Z", false),
            (two_zones, "2026-01-05T00:30:00Z", true),
            (two_zones, "2026-01-05T09:30:00Z", false),
            (two_zones, "2026-01-05T14:30:00Z", true),
            ("  monday-FRI\t8:00-20:00  europe/berlin\n", "2026-01-05T07:00:00Z", true),
        ];
        for (schedule, now, expected) in cases {
            assert_eq!(schedule.parse::<Schedule>().unwrap().is_awake(time(now)), expected, "{schedule} at {now}");
        }
    }

    #[test]
    fn a_bad_schedule_names_its_fault() {
        let cases = [
            ("", ScheduleError::Shape),
            ("Mon-Fri 08:00-20:00", ScheduleError::Shape),
            ("Mon-Fri 08:00-20:00 UTC,", ScheduleError::Shape),
            ("Mon-Fry 08:00-20:00 UTC", ScheduleError::Days("Mon-Fry".into())),
            ("Möñ 08:00-20:00 UTC", ScheduleError::Days("Möñ".into())),
            ("Mon 8-20 UTC", ScheduleError::Hours("8-20".into())),
            ("Mon 08:00-08:00 UTC", ScheduleError::Hours("08:00-08:00".into())),
            ("Mon 08:00-24:01 UTC", ScheduleError::Hours("08:00-24:01".into())),
            ("Mon 24:00-08:00 UTC", ScheduleError::Hours("24:00-08:00".into())),
            ("Mon 08:00-20:00 Europe/Bonn", ScheduleError::Zone("Europe/Bonn".into())),
            ("Mon 08:00-20:00 ../../etc/passwd", ScheduleError::Zone("../../etc/passwd".into())),
            (&format!("{}{OFFICE}", "Mon,".repeat(300)), ScheduleError::TooLong),
        ];
        for (schedule, expected) in cases {
            assert_eq!(schedule.parse::<Schedule>().unwrap_err(), expected, "{schedule}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nothing_changes_before_the_next_boundary_and_a_whole_week_never_sleeps(
            zone in prop::sample::select(vec!["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "UTC"]),
            change in prop::sample::select(vec!["03-29", "04-05", "09-06", "10-04", "10-25"]),
            minutes in -1440..1440_i64,
            (start, length) in (0..48_i64, 1..48_i64),
        ) {
            let now = time(&format!("2026-{change}T00:00:00Z")) + SignedDuration::from_mins(minutes);
            let [start, end] = [start, (start + length) % 48].map(|half| format!("{}:{:02}", half / 2, half % 2 * 30));
            let schedule: Schedule = format!("Mon-Sun {start}-{end} {zone}").parse().unwrap();
            let just_before = schedule.next_boundary(now).unwrap() - SignedDuration::from_secs(1);
            prop_assert_eq!(schedule.is_awake(just_before), schedule.is_awake(now));
            let always: Schedule = format!("Mon-Sun 00:00-24:00 {zone}").parse().unwrap();
            prop_assert!(always.is_awake(now));
        }
    }
}
