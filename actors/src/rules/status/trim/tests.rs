use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::object::size::stored_size;

/// An entry whose diff value, status detail, status scalar and message have these lengths. A length of zero leaves that
/// part out.
fn entry(index: usize, [diff, detail, scalar, message]: [usize; 4]) -> ManifestStatus {
    let text = |length: usize| "x<".chars().cycle().take(length).collect::<String>();
    let status = json!({"conditions": [{"type": "Ready"}], "detail": [text(detail)], "scalar": text(scalar)});
    let diff = (diff > 0).then(|| Diff { path: "/data".into(), desired: Some(text(diff).into()), live: None });
    ManifestStatus {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        namespace: Some("default".into()),
        name: format!("object-{index}"),
        diffs: diff.into_iter().collect(),
        status: (detail + scalar > 0).then_some(status),
        message: (message > 0).then(|| text(message)),
        ..ManifestStatus::default()
    }
}

fn status(sizes: &[[usize; 4]]) -> WorkStatus {
    let manifests = sizes.iter().enumerate().map(|(index, sizes)| entry(index, *sizes)).collect();
    WorkStatus { observed_generation: 3, manifests, ..WorkStatus::default() }
}

fn fitted(status: &WorkStatus, room: usize, previous: Option<&WorkStatus>) -> WorkStatus {
    let mut status = status.clone();
    assert!(fit(&mut status, room, previous));
    status
}

fn cuts(status: &WorkStatus) -> Vec<Vec<Trimmed>> {
    status.manifests.iter().map(|entry| entry.trimmed.clone()).collect()
}

#[test]
fn size_counts_what_the_server_escapes_once() {
    assert_eq!(stored_size("\"<>&\u{2028}\u{2029}€\"".as_bytes()), 2 + 5 * 6 + 3);
    assert_eq!(stored_size(br#""\u003c""#), 8);
}

#[test]
fn room_is_what_the_spec_leaves_up_to_a_cap() {
    assert_eq!(room(DEFAULT_BUDGET, 1000), MAX_STATUS);
    assert_eq!(room(10_000, 9000), 990);
    assert_eq!(room(10_000, 20_000), 0);
}

#[test]
fn cuts_deepen_in_stages_as_the_room_shrinks() {
    use Trimmed::*;
    let whole = status(&[[1000; 4]]);
    for (room, expected) in [
        (12_000, vec![DiffValues]),
        (8_500, vec![StatusDetail, DiffValues]),
        (5_000, vec![Status, DiffValues]),
        (1_000, vec![Message, Status, DiffValues]),
    ] {
        let fitted = fitted(&whole, room, None);
        assert_eq!(marks(&mut fitted.clone()), expected.into_iter().collect(), "in {room} bytes");
        let condition = fitted.condition(STATUS_TRIMMED).unwrap();
        assert_eq!((&*condition.reason, condition.observed_generation), ("Oversized", Some(3)));
    }
}

#[test]
fn a_reduced_status_keeps_its_scalars_and_conditions() {
    let fitted = fitted(&status(&[[0, 5000, 1, 0]]), 2000, None);
    assert_eq!(fitted.manifests[0].status, Some(json!({"conditions": [{"type": "Ready"}], "scalar": "x"})));
}

#[test]
fn one_huge_status_costs_the_others_nothing() {
    let fitted = fitted(&status(&[[50, 50, 1, 50], [0, 0, 90_000, 0]]), 5000, None);
    assert_eq!(cuts(&fitted), [vec![], vec![Trimmed::Status]]);
}

#[test]
fn detail_returns_once_there_is_room_to_spare() {
    let stored = fitted(&status(&[[0, 5000, 0, 0]]), 10_000, None);
    let shrunk = status(&[[0, 2000, 0, 0]]);
    assert_eq!(fitted(&shrunk, 10_000, Some(&stored)), shrunk);
}

#[test]
fn an_inventory_that_is_too_large_is_refused() {
    let mut large = status(&[[0; 4]; 2000]);
    assert!(inventory_fits(&large.manifests, MAX_STATUS));
    assert!(!inventory_fits(&large.manifests, 100_000));
    assert!(!fit(&mut large, 100_000, None));
    assert_eq!(large.manifests.len(), 2000);
}

fn sizes() -> impl Strategy<Value = Vec<[usize; 4]>> {
    let length = || prop_oneof![Just(0), 1..20_usize, Just(300), 1..1500_usize];
    prop::collection::vec([length(), length(), length(), length()], 1..10)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_result_fits_and_keeps_every_entry(sizes in sizes(), earlier in sizes(), room in 2500..30_000_usize) {
        let stored = fitted(&status(&earlier), room, None);
        let result = fitted(&status(&sizes), room, Some(&stored));
        prop_assert!(stored_size(&serde_json::to_vec(&result).unwrap()) <= room);
        prop_assert_eq!(result.manifests.len(), sizes.len());
        for (before, after) in status(&sizes).manifests.iter().zip(&result.manifests) {
            prop_assert_eq!(before == after, after.trimmed.is_empty());
        }
    }

    #[test]
    fn trimming_twice_changes_nothing(sizes in sizes(), room in 2500..30_000_usize) {
        let once = fitted(&status(&sizes), room, None);
        prop_assert_eq!(&fitted(&once, room, None), &once);
        prop_assert_eq!(&fitted(&once, room, Some(&once)), &once);
    }

    #[test]
    fn a_restart_reproduces_the_stored_status(sizes in sizes(), earlier in sizes(), room in 2500..30_000_usize) {
        let stored = fitted(&status(&sizes), room, Some(&fitted(&status(&earlier), room, None)));
        prop_assert_eq!(&fitted(&status(&sizes), room, Some(&stored)), &stored);
    }

    #[test]
    fn input_order_does_not_matter(sizes in sizes(), room in 2500..30_000_usize) {
        let mut reversed = status(&sizes);
        reversed.manifests.reverse();
        let mut result = fitted(&reversed, room, None);
        result.manifests.reverse();
        prop_assert_eq!(result, fitted(&status(&sizes), room, None));
    }

    #[test]
    fn nothing_is_cut_when_all_fits(sizes in sizes()) {
        let whole = status(&sizes);
        prop_assert_eq!(&fitted(&whole, size_of(&whole), None), &whole);
    }

    #[test]
    fn nothing_flaps_at_the_edge(mut sizes in sizes()) {
        sizes.push([0, 2000, 0, 0]);
        let whole = status(&sizes);
        let edge = size_of(&whole);
        let over = fitted(&whole, edge - 1, None);
        prop_assert!(over.is_true(STATUS_TRIMMED));
        prop_assert_eq!(&fitted(&whole, edge + 20, Some(&over)), &over);
    }

    #[test]
    fn an_accepted_inventory_always_fits(sizes in sizes()) {
        let mut full = status(&sizes);
        let room = (26_000..).step_by(32).find(|room| inventory_fits(&full.manifests, *room)).unwrap();
        let condition = Condition { message: "<".repeat(1024), ..trimmed_condition(&BTreeSet::new(), 3) };
        full.conditions = vec![Condition { type_: "Suspended".into(), ..condition }; 4];
        for entry in &mut full.manifests {
            (entry.uid, entry.on_delete) = (Some("0".repeat(36)), Some(OnDelete::Delete));
        }
        prop_assert!(fit(&mut full, room, None));
    }
}

#[test]
fn waves_and_hooks_are_cut_only_if_nothing_else_helps() {
    let entry = ManifestStatus {
        message: Some("x".repeat(500)),
        wave: Some(-1),
        hook: Some("pre-install".into()),
        ..Default::default()
    };
    let whole = WorkStatus { manifests: vec![entry; 100], ..WorkStatus::default() };
    let fitted = |room, previous: Option<&WorkStatus>| {
        let mut status = whole.clone();
        assert!(fit(&mut status, room, previous) && size_of(&status) <= room);
        status
    };
    assert!(fitted(12_000, None).manifests.iter().all(|entry| entry.wave.is_some() && entry.hook.is_some()));
    let smallest = fitted(8_000, None);
    assert!(smallest.manifests.iter().all(|entry| entry.wave.is_none() && entry.hook.is_none()));
    assert_eq!(fitted(8_000, Some(&smallest)).manifests, smallest.manifests);
}
