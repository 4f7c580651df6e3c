//! Schemas that `schemars` cannot derive in the form that Kubernetes needs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{Schema, SchemaGenerator, json_schema};

pub(super) fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The items are not marked `x-kubernetes-embedded-resource`. With that mark, one bad manifest would make the hub
/// refuse the whole Work.
pub(super) fn manifests(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": super::MAX_MANIFESTS, "items": any_object(generator)})
}

pub(super) fn conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

pub(super) fn dependencies(_: &mut SchemaGenerator) -> Schema {
    let name = |description: &str| json_schema!({"type": "string", "description": description, "maxLength": 253, "pattern": DNS_SUBDOMAIN});
    json_schema!({
        "type": "array",
        "maxItems": super::MAX_DEPENDENCIES,
        "items": {
            "type": "object",
            "properties": {
                "work": name("The name of a Work, on any member."),
                "workSet": name("The name of a WorkSet. It stands for its Work on the same member."),
            },
            "x-kubernetes-validations": [
                {"rule": "has(self.work) != has(self.workSet)", "message": "give either work or workSet"},
            ],
        },
    })
}

/// A number of members: a count, or a percentage of them.
fn members(least: u32) -> Schema {
    let percentage = if least == 0 { "^(100|[1-9]?[0-9])%$" } else { "^(100|[1-9][0-9]?)%$" };
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": least,
        "maximum": 1_000_000,
        "maxLength": 4,
        "pattern": percentage,
    })
}

pub(super) fn members_from_zero(_: &mut SchemaGenerator) -> Schema {
    members(0)
}

pub(super) fn members_from_one(_: &mut SchemaGenerator) -> Schema {
    members(1)
}

pub(super) fn duration(_: &mut SchemaGenerator) -> Schema {
    duration_with("self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$') && self != ''")
}

pub(super) fn duration_above_zero(_: &mut SchemaGenerator) -> Schema {
    duration_with("self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$') && self.matches('[1-9]')")
}

fn duration_with(rule: &str) -> Schema {
    let message = "write a length of time in whole hours, minutes and seconds, such as 90s, 10m or 1h30m";
    json_schema!({"type": "string", "maxLength": 32, "x-kubernetes-validations": [{"rule": rule, "message": message}]})
}

pub(super) const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(super) const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
