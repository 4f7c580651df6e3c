//! Tells the protective settings that someone made on a set's Work from those that the set made.
//!
//! The set undoes only its own. A setting is the set's if no other field manager owns it, and the annotation that the
//! set writes with it lists it. Neither is enough alone: the annotation stays when someone lifts a pause and sets it
//! again, and Velero restores `managedFields` over a field that it has edited.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::Deserialize;

use crate::api::{OnDelete, WorkTemplate, annotations};

const DELIVERY_PAUSED: &str = "deliveryPaused";
const ON_DELETE: &str = "onDelete";
/// A server dates the first entry of `managedFields` before admission, and the object after it.
const ADMISSION_TIME: SignedDuration = SignedDuration::from_secs(5);

/// What is set on a Work, and not by its set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HandEdits {
    pub paused: bool,
    /// `onDelete: Orphan`.
    pub orphan: bool,
    pub abandoned: bool,
}

impl HandEdits {
    /// Reads a stored Work. If that fails, the set undoes nothing.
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
        let is_the_sets = |field| is_the_sets(&metadata, field, field_manager);
        let abandon = ["metadata", "annotations", annotations::ABANDON];
        Self {
            paused: spec.delivery_paused && !is_the_sets(DELIVERY_PAUSED),
            orphan: spec.on_delete == OnDelete::Orphan && !is_the_sets(ON_DELETE),
            abandoned: owners(&metadata, &abandon).any(|entry| entry.manager.as_deref() != Some(field_manager)),
        }
    }
}

fn is_the_sets(metadata: &ObjectMeta, field: &str, field_manager: &str) -> bool {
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

/// The fields of a Work's spec that do not wait for their turn in a rollout.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub paused: bool,
    pub on_delete: OnDelete,
    /// The value of [`annotations::SET_BY_WORK_SET`], to write with them.
    pub set_by_work_set: &'static str,
}

impl Settings {
    pub fn new(template: &WorkTemplate, edits: HandEdits) -> Self {
        let sets_pause = template.delivery_paused && !edits.paused;
        let sets_orphan = template.on_delete == OnDelete::Orphan && !edits.orphan;
        Self {
            paused: template.delivery_paused || edits.paused,
            on_delete: if edits.orphan { OnDelete::Orphan } else { template.on_delete },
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
        let template = WorkTemplate { delivery_paused: true, on_delete: OnDelete::Orphan, ..WorkTemplate::default() };
        for (paused, orphan) in [(false, false), (false, true), (true, false), (true, true)] {
            let edits = HandEdits { paused, orphan, abandoned: false };
            assert_eq!(read(Some(Settings::new(&template, edits).set_by_work_set), &["fleetcast"], CREATED), edits);
            let lifted = Settings::new(&WorkTemplate::default(), edits);
            assert_eq!((lifted.paused, lifted.on_delete == OnDelete::Orphan), (paused, orphan));
        }
    }
}
