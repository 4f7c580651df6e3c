//! Tells which protective settings on a set's Work were made by hand, and which by the set.
//!
//! The set undoes only its own settings. A setting is the set's own if no other field manager owns the field, and the
//! set's annotation lists the field. Neither test is enough alone:
//!
//! - If someone lifts the set's pause and then pauses the Work again, the annotation still lists the field.
//! - If Velero edits a field during a restore, it still restores the old `managedFields`.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::Deserialize;

use crate::api::{OnDelete, annotations};

const DELIVERY_PAUSED: &str = "deliveryPaused";
const ON_DELETE: &str = "onDelete";
/// How much older than the object its first `managedFields` entry may be. An API server dates that entry before
/// admission, and sets `creationTimestamp` after admission.
const ADMISSION_TIME: SignedDuration = SignedDuration::from_secs(5);

/// The protective settings of a Work that someone other than the Work's set has made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct HandEdits {
    pub paused: bool,
    /// `onDelete: Orphan`.
    pub orphan: bool,
    pub abandoned: bool,
}

impl HandEdits {
    /// Reads a stored Work. If the Work cannot be parsed, every setting counts as a hand edit, so the set undoes none.
    pub fn read(work: &str, field_manager: &str) -> Self {
        #[derive(Deserialize)]
        struct Work {
            metadata: ObjectMeta,
            spec: Spec,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            delivery_paused: bool,
            on_delete: OnDelete,
        }
        let Ok(Work { metadata, spec }) = serde_json::from_str(work) else {
            return Self { paused: true, orphan: true, abandoned: true };
        };
        let was_written_by_set = |field| was_written_by_set(&metadata, field, field_manager);
        let abandon = ["metadata", "annotations", annotations::ABANDON];
        Self {
            paused: spec.delivery_paused && !was_written_by_set(DELIVERY_PAUSED),
            orphan: spec.on_delete == OnDelete::Orphan && !was_written_by_set(ON_DELETE),
            abandoned: owners(&metadata, &abandon).any(|entry| entry.manager.as_deref() != Some(field_manager)),
        }
    }
}

fn was_written_by_set(metadata: &ObjectMeta, field: &str, field_manager: &str) -> bool {
    let path = ["spec", field];
    if owners(metadata, &path).any(|entry| entry.manager.as_deref() != Some(field_manager)) {
        return false;
    }
    match metadata.annotations.as_ref().and_then(|all| all.get(annotations::SET_BY_WORK_SET)) {
        Some(fields) => fields.split(',').any(|listed| listed == field),
        // Release 0.1.0 wrote no annotation. An entry that is older than the Work comes from a backup.
        None => owners(metadata, &path).any(|entry| {
            let times = entry.time.as_ref().zip(metadata.creation_timestamp.as_ref());
            times.is_some_and(|(written, created)| created.0.duration_since(written.0) <= ADMISSION_TIME)
        }),
    }
}

fn owners<'a>(metadata: &'a ObjectMeta, path: &'a [&str]) -> impl Iterator<Item = &'a ManagedFieldsEntry> {
    metadata.managed_fields.iter().flatten().filter(move |entry| {
        let fields = entry.fields_v1.as_ref().map(|fields| &fields.0);
        path.iter().fold(fields, |fields, name| fields?.get(format!("f:{name}"))).is_some()
    })
}

/// The fields of a Work's spec that a set changes on every member at once, whatever its rollout.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ImmediateSettings {
    pub paused: bool,
    pub on_delete: OnDelete,
    /// The value of [`annotations::SET_BY_WORK_SET`], which is written with these fields.
    pub set_by_work_set: &'static str,
}

impl ImmediateSettings {
    /// `paused` and `on_delete` are what the set asks for.
    pub fn new(paused: bool, on_delete: OnDelete, edits: HandEdits) -> Self {
        let sets_pause = paused && !edits.paused;
        let sets_orphan = on_delete == OnDelete::Orphan && !edits.orphan;
        Self {
            paused: paused || edits.paused,
            on_delete: if edits.orphan { OnDelete::Orphan } else { on_delete },
            set_by_work_set: match (sets_pause, sets_orphan) {
                (true, true) => "deliveryPaused,onDelete",
                (true, false) => DELIVERY_PAUSED,
                (false, true) => ON_DELETE,
                (false, false) => "none",
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CREATED: &str = "2026-01-02T00:00:00Z";
    const BACKED_UP: &str = "2026-01-01T00:00:00Z";

    fn read(annotation: Option<&str>, managers: &[&str], time: &str) -> HandEdits {
        let fields = json!({"f:spec": {"f:deliveryPaused": {}, "f:onDelete": {}}});
        let entries = managers.iter().map(|manager| json!({"manager": manager, "time": time, "fieldsV1": fields}));
        let metadata = json!({
            "creationTimestamp": CREATED,
            "annotations": annotation.map(|value| json!({annotations::SET_BY_WORK_SET: value})),
            "managedFields": entries.collect::<Vec<_>>(),
        });
        let work = json!({"metadata": metadata, "spec": {"deliveryPaused": true, "onDelete": "Orphan"}});
        HandEdits::read(&work.to_string(), "fleetcast")
    }

    #[test]
    fn a_setting_is_the_sets_only_if_nothing_says_otherwise() {
        let both = Some("deliveryPaused,onDelete");
        let cases: [(Option<&str>, &[&str], &str, bool); 9] = [
            (both, &["fleetcast"], CREATED, false),
            (both, &[], CREATED, false),
            (both, &["kubectl-patch"], CREATED, true),
            (both, &["fleetcast", "kubectl"], CREATED, true),
            (Some("none"), &["fleetcast"], CREATED, true),
            (None, &["fleetcast"], CREATED, false),
            (None, &["fleetcast"], BACKED_UP, true),
            (None, &["kubectl-create"], CREATED, true),
            (None, &[], CREATED, true),
        ];
        for (annotation, managers, time, by_hand) in cases {
            let expected = HandEdits { paused: by_hand, orphan: by_hand, abandoned: false };
            assert_eq!(read(annotation, managers, time), expected, "{annotation:?} {managers:?} {time}");
        }
    }

    #[test]
    fn the_sets_write_keeps_each_hand_edit_and_does_not_claim_it() {
        for (paused, orphan) in [(false, false), (false, true), (true, false), (true, true)] {
            let edits = HandEdits { paused, orphan, abandoned: false };
            assert_eq!(
                read(
                    Some(ImmediateSettings::new(true, OnDelete::Orphan, edits).set_by_work_set),
                    &["fleetcast"],
                    CREATED
                ),
                edits
            );
            let lifted = ImmediateSettings::new(false, OnDelete::Delete, edits);
            assert_eq!((lifted.paused, lifted.on_delete == OnDelete::Orphan), (paused, orphan));
        }
    }
}
