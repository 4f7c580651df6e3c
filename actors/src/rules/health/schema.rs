//! Which status fields a custom kind's schema declares.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::object::identity::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StatusSchema {
    /// The status has `conditions`, `observedGeneration`, `phase` or `state`.
    pub reports_health: bool,
    /// The status has `suspended`.
    pub reports_suspension: bool,
}

/// Only the parts of a schema that are needed here, since a schema can be very large.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectSchema {
    properties: TopLevel,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<KindName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopLevel {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    properties: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct KindName {
    group: String,
    kind: String,
}

impl StatusSchema {
    /// None if the CRD has no such version.
    pub fn of_crd(crd: &[u8], version: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Crd {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            versions: Vec<Version>,
        }
        #[derive(Deserialize)]
        struct Version {
            name: String,
            schema: Validation,
        }
        #[derive(Deserialize)]
        struct Validation {
            #[serde(rename = "openAPIV3Schema")]
            object: ObjectSchema,
        }
        let versions = serde_json::from_slice::<Crd>(crd).ok()?.spec.versions;
        versions.iter().find(|served| served.name == version).map(|served| Self::of(&served.schema.object))
    }

    /// `document` is the OpenAPI document of one group and version. `None` if the document does not have the kind.
    pub fn of_open_api(document: &[u8], kind: &Kind) -> Option<Self> {
        #[derive(Deserialize)]
        struct Document {
            components: Components,
        }
        #[derive(Deserialize)]
        struct Components {
            schemas: BTreeMap<String, ObjectSchema>,
        }
        let schemas = serde_json::from_slice::<Document>(document).ok()?.components.schemas;
        let is_the_kind = |name: &KindName| name.group == kind.group() && name.kind == kind.name();
        schemas.values().find(|schema| schema.kinds.iter().any(is_the_kind)).map(Self::of)
    }

    fn of(schema: &ObjectSchema) -> Self {
        let has = |field: &str| schema.properties.status.properties.contains_key(field);
        let reports_health = ["conditions", "observedGeneration", "phase", "state"].into_iter().any(has);
        Self { reports_health, reports_suspension: has("suspended") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crd_and_its_open_api_document_say_the_same() {
        for (status, reports_health, reports_suspension) in [
            (json!({"properties": {"conditions": {}}}), true, false),
            (json!({"properties": {"observedGeneration": {}, "suspended": {}}}), true, true),
            (json!({"properties": {"phase": {}}}), true, false),
            (json!({"properties": {"address": {}}}), false, false),
            (json!({"type": "string"}), false, false),
        ] {
            let expected = Some(StatusSchema { reports_health, reports_suspension });
            let mut schema = json!({"properties": {"spec": {"properties": {"suspended": {}}}, "status": status}});
            let crd = json!({"spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}});
            assert_eq!(StatusSchema::of_crd(crd.to_string().as_bytes(), "v1"), expected);
            assert_eq!(StatusSchema::of_crd(crd.to_string().as_bytes(), "v2"), None);

            schema["x-kubernetes-group-version-kind"] = json!([{"group": "x.io", "kind": "Widget", "version": "v1"}]);
            let document = json!({"components": {"schemas": {"a": {"type": "string"}, "b": schema}}}).to_string();
            assert_eq!(StatusSchema::of_open_api(document.as_bytes(), &Kind::new("x.io", "Widget")), expected);
            assert_eq!(StatusSchema::of_open_api(document.as_bytes(), &Kind::new("x.io", "Gadget")), None);
        }
    }
}
