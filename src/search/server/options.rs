//! The query and the `Accept` header of a request for objects.

use std::time::Duration;

use http::StatusCode;

use super::fields::FieldSelector;
use super::references;
use crate::labels::LabelSelector;
use crate::search::api_error::ApiError;
use crate::search::cache::version::{ContinueToken, ResourceVersion};

const MAX_QUERY_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Options {
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    pub version: Option<ResourceVersion>,
    /// Also true for the version `0`.
    pub names_version: bool,
    /// List the state at `version` itself, and not the newest.
    pub exact: bool,
    pub limit: Option<usize>,
    pub continue_token: Option<ContinueToken>,
    pub watch: bool,
    pub bookmarks: bool,
    pub send_initial_events: Option<bool>,
    pub timeout: Option<Duration>,
    pub format: Format,
}

/// The form in which objects are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Whole,
    Metadata,
    Table(RowObject),
}

/// How much of its object a table row includes, from the `includeObject` parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowObject {
    Nothing,
    Metadata,
    Whole,
}

impl Options {
    pub fn parse(query: &str, accept: &str) -> Result<Self, ApiError> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(ApiError::bad_request(format!("the query is longer than {MAX_QUERY_BYTES} bytes")));
        }
        let mut options = Self::default();
        let mut row = RowObject::Metadata;
        for (key, value) in form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            let invalid = |wanted| ApiError::bad_request(format!("{key} must be {wanted}, not {value:?}"));
            let positive = || value.parse::<usize>().map(|n| (n > 0).then_some(n)).map_err(|_| invalid("0 or more"));
            let is_true = value != "0" && !value.eq_ignore_ascii_case("false");
            match (&*key, &*value) {
                ("labelSelector", _) => {
                    let malformed = |cause| ApiError::bad_request(format!("malformed label selector: {cause}"));
                    options.labels = LabelSelector::parse(&references::plain_selector(&value)).map_err(malformed)?;
                }
                ("fieldSelector", _) => options.fields = FieldSelector::parse(&value)?,
                ("resourceVersion", _) => {
                    (options.version, options.names_version) = (ResourceVersion::parse(&value)?, true);
                }
                ("resourceVersionMatch", "Exact" | "NotOlderThan") => options.exact = value == "Exact",
                ("resourceVersionMatch", _) => return Err(invalid("Exact or NotOlderThan")),
                ("limit", _) => options.limit = positive()?,
                ("continue", _) => options.continue_token = Some(ContinueToken::parse(&value)?),
                ("watch", _) => options.watch = is_true,
                ("allowWatchBookmarks", _) => options.bookmarks = is_true,
                ("sendInitialEvents", _) => options.send_initial_events = Some(is_true),
                ("timeoutSeconds", _) => options.timeout = positive()?.map(|n| Duration::from_secs(n as u64)),
                ("includeObject", "None") => row = RowObject::Nothing,
                ("includeObject", "Metadata") => row = RowObject::Metadata,
                ("includeObject", "Object") => row = RowObject::Whole,
                ("includeObject", _) => return Err(invalid("None, Metadata or Object")),
                _ => {}
            }
        }
        if options.exact && options.version.is_none() {
            return Err(ApiError::bad_request("resourceVersionMatch=Exact needs a resourceVersion"));
        }
        options.format = negotiate(accept, row)?;
        Ok(options)
    }
}

/// The first of the client's media types that we can send.
fn negotiate(accept: &str, row: RowObject) -> Result<Format, ApiError> {
    let offered = |media: &str| {
        let mut parts = media.split(';').map(str::trim);
        parts.next().filter(|name| matches!(*name, "application/json" | "application/*" | "*/*" | ""))?;
        let parameter = |prefix| parts.clone().find_map(|part| part.strip_prefix(prefix));
        match (parameter("as="), parameter("v=")) {
            (None, _) => Some(Format::Whole),
            (Some("Table"), Some("v1")) => Some(Format::Table(row)),
            (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), Some("v1")) => Some(Format::Metadata),
            _ => None,
        }
    };
    let not_acceptable = || ApiError::new(StatusCode::NOT_ACCEPTABLE, "search answers only in application/json");
    accept.split(',').find_map(offered).ok_or_else(not_acceptable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_acceptable_format_is_chosen() {
        let format = |accept| Options::parse("includeObject=Object", accept).map(|options| options.format);
        let table = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
        assert_eq!(format(table), Ok(Format::Table(RowObject::Whole)));
        assert_eq!(format("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"), Ok(Format::Metadata));
        for accept in ["", "application/vnd.kubernetes.protobuf, */*", "application/json;as=Table;v=v9,*/*"] {
            assert_eq!(format(accept), Ok(Format::Whole));
        }
        assert_eq!(format("application/vnd.kubernetes.protobuf").unwrap_err().code, 406);
    }

    #[test]
    fn zero_and_empty_values_mean_not_set() {
        let options = Options::parse("&limit=0&continue=&resourceVersion=0&watch=false&timeoutSeconds=0", "").unwrap();
        assert!(options.limit.is_none() && options.continue_token.is_none() && options.version.is_none());
        assert!(!options.watch && options.timeout.is_none());
    }

    #[test]
    fn malformed_options_are_bad_requests() {
        let long = "a".repeat(MAX_QUERY_BYTES + 1);
        for query in ["limit=-1", "timeoutSeconds=soon", "includeObject=All", "resourceVersionMatch=Exact", &long] {
            assert_eq!(Options::parse(query, "").unwrap_err().code, 400, "{query}");
        }
    }
}
