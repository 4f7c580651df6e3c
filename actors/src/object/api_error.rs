//! The error that an API server answered with, and what that error means to us.

use std::{fmt, time::Duration};

use kube::core::{Status, response::StatusCause};
use serde::Deserialize;

use super::text::clip;

const REVISION_TOO_LARGE: &str = "ResourceVersionTooLarge";

/// How the server says that it cannot read a manifest or an object as server-side apply needs to.
const UNMERGEABLE_MESSAGES: [&str; 4] =
    ["failed to create typed", "failed to create manager", "failed to convert", "error decoding YAML"];

/// The usual ways in which servers say that a field cannot change.
const IMMUTABLE_MESSAGES: [&str; 7] = [
    "are forbidden",
    "immutable",
    "may not change once set",
    "cannot change roleRef",
    "updates to statefulset spec for fields other than",
    "pod updates may not change fields other than",
    "may not be changed in an update",
];

/// The messages of the authorizer, and of an admission plugin that is still waiting for its cache.
const DENIAL_MESSAGES: [&str; 2] = ["forbidden: User \"", "forbidden: not yet ready to handle request"];

/// How the API server's own messages go on after `<resource> "<name>" is forbidden: `. None of these messages quotes a
/// Secret's data.
const MESSAGES_WITHOUT_VALUES: [&str; 6] = [
    "User \"",
    "not yet ready to handle request",
    "exceeded quota: ",
    "status unknown for quota: ",
    "unable to create new content in namespace ",
    "namespaces \"",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct ApiError {
    pub code: u16,
    /// How long the Status asks the client to wait.
    pub retry_after: Duration,
    message: String,
    causes: Vec<StatusCause>,
    /// The body is the plain text of `/readyz`, and shows that the check `informer-sync` has failed.
    informers_unsynced: bool,
}

/// `None` if the body is not a Kubernetes Status.
fn decode_status(body: &[u8]) -> Option<Status> {
    /// kube's `Status` has no `kind` and no required field, so any JSON object would pass for a Status.
    #[derive(Deserialize)]
    struct Typed {
        kind: String,
    }
    let Typed { kind } = serde_json::from_slice(body).ok()?;
    if kind == "Status" { serde_json::from_slice(body).ok() } else { None }
}

impl ApiError {
    /// Keeps no text of a body that is not a Kubernetes Status, since that could be a page of any other server.
    pub fn decode(http_code: u16, body: &[u8]) -> Self {
        let status = decode_status(body).unwrap_or_default();
        Self {
            code: if status.code == 0 { http_code } else { status.code },
            retry_after: Duration::from_secs(
                status.details.as_ref().map_or(0, |details| details.retry_after_seconds).into(),
            ),
            message: status.message,
            causes: status.details.map(|details| details.causes).unwrap_or_default(),
            informers_unsynced: body.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"[-]informer-sync ")),
        }
    }

    /// What a server would answer if it noticed that a watch's revision dates from before a restore of etcd.
    pub fn history_lost() -> Self {
        let cause = StatusCause { reason: REVISION_TOO_LARGE.to_owned(), message: String::new(), field: String::new() };
        let message = "the server no longer has the history that the watch has seen".to_owned();
        Self { code: 504, message, causes: vec![cause], ..Self::default() }
    }

    /// The resourceVersion or continue token is too old, or dates from before a restore of etcd.
    pub fn needs_relist(&self) -> bool {
        self.code == 410 || self.causes.iter().any(|cause| cause.reason == REVISION_TOO_LARGE)
    }

    pub fn is_already_exists(&self) -> bool {
        self.code == 409 && self.message.ends_with("already exists")
    }

    /// A precondition failed: the object has been replaced or changed since the request was made.
    pub fn is_stale(&self) -> bool {
        self.code == 409 || self.causes.iter().any(|cause| cause.field == "metadata.uid")
    }

    /// Whether this is a 403 that a starting server could give. Only the message tells such a 403 from a refusal of the
    /// object itself.
    pub fn is_denial(&self) -> bool {
        self.code == 403 && DENIAL_MESSAGES.iter().any(|text| self.message.contains(text))
    }

    /// Whether this answer to a probe shows that the server has not filled its caches for authorization and admission.
    pub fn shows_empty_caches(&self) -> bool {
        self.code == 403 || self.informers_unsynced
    }

    pub fn is_too_large(&self) -> bool {
        self.code == 413
            || self.code == 500
                && ["request is too large", "larger than max"].iter().any(|text| self.message.contains(text))
    }

    /// Whether the server's own validation has refused the object.
    pub fn is_invalid_object(&self) -> bool {
        self.code == 422 && !self.is_stale() && !self.is_from_admission() && !self.causes.is_empty()
    }

    /// The paths that validation names, such as `spec.ports[1].name`.
    pub fn invalid_fields(&self) -> Vec<&str> {
        // The server adds this cause to any other, if the schema has CEL rules.
        let causes = self.causes.iter().filter(|cause| !cause.message.contains("validation rules were not checked"));
        causes.map(|cause| cause.field.as_str()).collect()
    }

    /// Whether an admission webhook or policy has refused the request.
    pub fn is_from_admission(&self) -> bool {
        (400..429).contains(&self.code)
            && (self.message.starts_with("admission webhook \"") || self.mentions("ValidatingAdmissionPolicy '"))
    }

    /// Whether only server-side apply refuses the manifest, as it does for a repeated list key. Every request refuses
    /// an unknown field.
    pub fn is_beyond_server_side_apply(&self) -> bool {
        matches!(self.code, 400 | 500)
            && UNMERGEABLE_MESSAGES.iter().any(|text| self.mentions(text))
            && !self.is_about_unknown_field()
    }

    pub fn is_about_unknown_field(&self) -> bool {
        self.mentions("field not declared in schema") || !self.unknown_fields().is_empty()
    }

    /// The paths that strict decoding names, such as `spec.rules[0].host`.
    pub fn unknown_fields(&self) -> Vec<String> {
        let causes = self.message.split_once("strict decoding error: ").map_or("", |(_, causes)| causes);
        let quoted = |text| serde_json::Deserializer::from_str(text).into_iter::<String>().next()?.ok();
        causes.split("unknown field ").skip(1).filter_map(quoted).collect()
    }

    /// Whether a quota on the number of all objects of the resource `plural` is just full, so that one fits once any other
    /// has gone.
    pub fn is_over_count_quota_by_one(&self, plural: &str) -> bool {
        let counts_all = |name: &str| {
            name == plural || name.strip_prefix("count/").is_some_and(|name| name.split('.').next() == Some(plural))
        };
        let amounts = || {
            let (requested, rest) = self.message.split_once(", requested: ")?.1.split_once(", used: ")?;
            Some((requested, rest.split_once(", limited: ")?))
        };
        amounts().is_some_and(|(requested, (used, limit))| {
            let is_one_object = |amount: &str| amount.strip_suffix("=1").is_some_and(counts_all);
            used == limit && !limit.contains("=0") && requested.split(',').all(is_one_object)
        })
    }

    /// Whether every cause is worded as a change to an immutable field. This is only for advice.
    pub fn is_immutable(&self) -> bool {
        // A message begins by quoting the user's value, and that value may contain the word "immutable".
        let is_about_immutability = |cause: &StatusCause| {
            let quoted_value = cause.message.strip_prefix("Invalid value: ");
            let after_value = quoted_value.and_then(|rest| rest.rfind("\": ").map(|at| &rest[at..]));
            IMMUTABLE_MESSAGES.iter().any(|text| after_value.unwrap_or(&cause.message).contains(text))
        };
        self.code == 422 && !self.is_stale() && !self.causes.is_empty() && self.causes.iter().all(is_about_immutability)
    }

    pub fn is_about_null(&self) -> bool {
        self.code == 422 && self.message.contains("Invalid value: \"null\"")
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.message.contains(text)
    }

    /// Like `to_string`, for a request about a Secret. If the message may quote a value, the whole message is left out.
    ///
    /// Masking the values would not be enough. Validators print values in many encodings, and a gap in a well-known
    /// message would show which word the value is.
    pub fn without_values(&self) -> String {
        let forbidden = self.message.strip_prefix("secrets ").and_then(|rest| rest.split_once("is forbidden: "));
        let explanation = forbidden.map_or(self.message.as_str(), |(_, explanation)| explanation);
        if matches!(self.code, 403 | 404) && MESSAGES_WITHOUT_VALUES.iter().any(|start| explanation.starts_with(start))
        {
            return self.to_string();
        }
        let causes = self.causes.iter().filter(|cause| !cause.field.is_empty());
        let causes: Vec<String> = causes.map(|cause| format!("{} ({})", cause.field, cause.reason)).collect();
        let at = if causes.is_empty() { String::new() } else { format!(" at {}", causes.join(", ")) };
        let is_admission =
            ["admission webhook \"", "ValidatingAdmissionPolicy '"].iter().any(|start| explanation.starts_with(start));
        let refuser =
            explanation.split_once(" denied ").filter(|_| is_admission).map_or("the member", |(name, _)| name);
        let code = self.code;
        clip(format!("{refuser} refused the Secret ({code}){at}; its message is left out, as it can quote values"))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = http::StatusCode::from_u16(self.code).ok().and_then(|code| code.canonical_reason());
        write!(f, "{} {}", self.code, name.unwrap_or("error"))?;
        if self.message.is_empty() { Ok(()) } else { write!(f, ": {}", clip(self.message.clone())) }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde_json::json;

    use super::*;

    fn invalid(causes: &[(&str, &str)]) -> ApiError {
        let causes: Vec<_> =
            causes.iter().map(|(field, message)| json!({"field": field, "message": message})).collect();
        ApiError::decode(422, json!({"kind": "Status", "details": {"causes": causes}}).to_string().as_bytes())
    }

    #[test]
    fn immutability_counts_only_as_the_sole_cause() {
        let selector = ("spec.selector", r#"Invalid value: {"matchLabels":{"a":"b"}}: field is immutable"#);
        assert!(invalid(&[selector]).is_immutable());
        assert!(!invalid(&[selector, ("spec.replicas", "Invalid value: -1: must be positive")]).is_immutable());
        assert!(!invalid(&[("metadata.labels", r#"Invalid value: "immutable!": not a label"#)]).is_immutable());
        assert!(!invalid(&[("metadata.uid", r#"Invalid value: "1": field is immutable"#)]).is_immutable());
        assert!(!invalid(&[]).is_immutable());
    }

    #[test]
    fn a_page_that_is_not_a_status_is_not_quoted() {
        for body in ["<html>internal</html>", r#"{"message": "internal"}"#] {
            assert_eq!(ApiError::decode(502, body.as_bytes()).to_string(), "502 Bad Gateway");
        }
    }

    #[test]
    fn a_secrets_values_are_hidden_in_every_refusal() {
        let message = format!("denied hunter2 {}", STANDARD.encode("hunter2"));
        for code in [400, 403, 422, 500] {
            let refusal = ApiError::decode(code, json!({"kind": "Status", "message": message}).to_string().as_bytes());
            let text = refusal.without_values();
            assert!(text.contains(&code.to_string()) && !text.contains("hunter2") && !text.contains("aHVud"), "{text}");
        }
    }

    #[test]
    fn a_refusal_of_a_secret_is_quoted_whole_or_names_only_who_refused() {
        let shown = |message: &str| {
            ApiError::decode(403, json!({"kind": "Status", "message": message}).to_string().as_bytes()).without_values()
        };
        let denial = r#"secrets "postgres" is forbidden: User "hub" cannot create resource "secrets""#;
        assert_eq!(shown(denial), format!("403 Forbidden: {denial}"));
        for refuser in [r#"admission webhook "a.example.com""#, "ValidatingAdmissionPolicy 'a' with binding 'b'"] {
            for start in ["", r#"secrets "postgres" is forbidden: "#] {
                let text = shown(&format!(r#"{start}{refuser} denied request: abc is forbidden: User "abc" denied "#));
                assert!(text.starts_with(refuser) && !text.contains("abc"), "{text}");
            }
        }
    }
}
