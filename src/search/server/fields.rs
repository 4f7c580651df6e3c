//! Field selectors.

use serde_json::Value;

use crate::search::api_error::ApiError;

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

/// A field selector as written, before it is checked against a kind.
#[derive(Debug, Default)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

/// A field selector that has been checked against the fields of a kind.
#[derive(Debug, Default)]
pub struct FieldFilter {
    identity: Vec<Term>,
    body: Vec<BodyTerm>,
}

/// A term about a field other than the name and the namespace.
#[derive(Debug)]
struct BodyTerm {
    term: Term,
    pointer: String,
    value_if_absent: &'static str,
}

impl FieldSelector {
    pub fn parse(text: &str) -> Result<Self, ApiError> {
        let mut escaped = false;
        let ends_term = |c| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        let terms = text.split(ends_term).filter(|text| !text.is_empty()).map(|text| {
            let message = || format!("malformed field selector: {text:?} is not field=value or field!=value");
            Term::parse(text).ok_or_else(|| ApiError::bad_request(message()))
        });
        terms.collect::<Result<_, _>>().map(Self)
    }

    /// The name that the selector requires, if it has a term `metadata.name=...`.
    pub fn name(&self) -> Option<&str> {
        self.required(NAME)
    }

    pub fn required(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }

    pub fn has_only(&self, fields: &[&str]) -> bool {
        self.0.iter().all(|term| term.equal && fields.contains(&&*term.field))
    }

    /// Turns each `NAME@MEMBER` into `NAME`, and returns the members.
    pub fn take_members(&mut self) -> Result<Vec<String>, ApiError> {
        let mut members = Vec::new();
        for term in self
            .0
            .iter_mut()
            .filter(|term| [NAME, "involvedObject.name", "involvedObject.uid", "spec.nodeName"].contains(&&*term.field))
        {
            let Some((name, member)) = term.value.rsplit_once('@') else { continue };
            if !term.equal {
                return Err(ApiError::bad_request(format!(
                    "{} can exclude a name only on all members: leave out the @",
                    term.field
                )));
            }
            members.push(member.to_owned());
            term.value = name.to_owned();
        }
        Ok(members)
    }

    pub fn reads_bodies(&self) -> bool {
        self.0.iter().any(|term| !term.is_identity())
    }

    /// `declared` are the `selectableFields` of the resource's CRD.
    pub fn for_resource(&self, resource: &str, declared: &[String]) -> Result<FieldFilter, ApiError> {
        let declared = declared.iter().map(|path| path.trim_start_matches('.'));
        let known: Vec<_> = built_in(resource).iter().copied().chain(declared).collect();
        let mut filter = FieldFilter::default();
        for term in &self.0 {
            if term.is_identity() {
                filter.identity.push(term.clone());
            } else if known.contains(&term.field.as_str()) {
                filter.body.push(BodyTerm::new(resource, term.clone()));
            } else {
                let known = [&[NAME, NAMESPACE], known.as_slice()].concat().join(", ");
                return Err(ApiError::bad_request(format!("{resource} have no field {:?}: use {known}", term.field)));
            }
        }
        Ok(filter)
    }
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (field, rest) = text.split_once('=')?;
        let (field, equal, rest) = match field.strip_suffix('!') {
            Some(field) => (field, false, rest),
            None => (field, true, rest.strip_prefix('=').unwrap_or(rest)),
        };
        let mut value = String::new();
        let mut chars = rest.chars();
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
                '=' => return None,
                plain => plain,
            });
        }
        Some(Self { field: field.trim().to_owned(), equal, value }).filter(|term| !term.field.is_empty())
    }

    fn is_identity(&self) -> bool {
        self.field == NAME || self.field == NAMESPACE
    }

    fn accepts(&self, value: &str) -> bool {
        (self.value == value) == self.equal
    }
}

impl FieldFilter {
    pub fn matches_identity(&self, namespace: &str, name: &str) -> bool {
        self.identity.iter().all(|term| term.accepts(if term.field == NAME { name } else { namespace }))
    }

    pub fn matches(&self, namespace: &str, name: &str, json: &str) -> bool {
        if !self.matches_identity(namespace, name) {
            return false;
        }
        if self.body.is_empty() {
            return true;
        }
        let object: Value = serde_json::from_str(json).unwrap_or_default();
        self.body.iter().all(|BodyTerm { term, pointer, value_if_absent }| match object.pointer(pointer) {
            None | Some(Value::Null) => term.accepts(value_if_absent),
            Some(Value::String(text)) => term.accepts(text),
            Some(other) => term.accepts(&other.to_string()),
        })
    }
}

fn built_in(resource: &str) -> &'static [&'static str] {
    match resource {
        "pods" => &[
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ],
        "events" => &[
            "involvedObject.apiVersion",
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source",
            "type",
        ],
        "namespaces" => &["status.phase"],
        "nodes" => &["spec.unschedulable"],
        "secrets" => &["type"],
        "services" => &["spec.clusterIP", "spec.type"],
        "replicationcontrollers" | "replicasets.apps" => &["status.replicas"],
        "jobs.batch" => &["status.successful"],
        "certificatesigningrequests.certificates.k8s.io" => &["spec.signerName"],
        _ => &[],
    }
}

impl BodyTerm {
    fn new(resource: &str, term: Term) -> Self {
        let field = term.field.as_str();
        let (path, value_if_absent) = match (resource, field) {
            ("pods", "spec.hostNetwork") | ("nodes", _) => (field, "false"),
            ("replicationcontrollers" | "replicasets.apps", _) => (field, "0"),
            ("jobs.batch", _) => ("status.succeeded", "0"),
            ("events", "source") => ("source.component", ""),
            _ => (field, ""),
        };
        let pointer = format!("/{}", path.replace('.', "/"));
        Self { term, pointer, value_if_absent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(resource: &str, text: &str) -> Result<FieldFilter, ApiError> {
        FieldSelector::parse(text)?.for_resource(resource, &[".spec.size".to_owned()])
    }

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let json = r#"{"spec":{"nodeName":"a,b=c","size":3},"status":{"phase":"Running","succeeded":2}}"#;
        for (resource, text, expected) in [
            ("pods", "metadata.name=web,metadata.namespace==test,", true),
            ("pods", "metadata.namespace!=test", false),
            ("pods", r"spec.nodeName=a\,b\=c,status.phase!=Failed", true),
            ("pods", "status.phase=Pending", false),
            ("pods", "status.podIP=,spec.hostNetwork=false", true),
            ("jobs.batch", "status.successful=2", true),
            ("widgets.example.com", "spec.size=3", true),
        ] {
            assert_eq!(filter(resource, text).unwrap().matches("test", "web", json), expected, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_and_unknown_fields_are_bad_requests() {
        for text in ["status.phase", "=a", "status.phase=a=b", r"status.phase=\x", r"status.phase=\", "spec.type=a"] {
            assert_eq!(filter("pods", text).unwrap_err().code, 400, "{text}");
        }
    }
}
