//! The API server's record of the requests that it served.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{
    error::{Error, cannot},
    host::write_file,
};

const LOG_FILE: &str = "audit.log";

/// The maximum size is in megabytes. It is so large that the file is never rotated while someone reads it.
pub(super) const FLAGS: &[&str] =
    &["--audit-policy-file=audit-policy.yaml", "--audit-log-path=audit.log", "--audit-log-maxsize=1000000"];

const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ['system:apiserver']}
- {level: Metadata}
";

/// Appended to the log when the server is killed, since the server then logs no end for its open watches. It may follow
/// a partly written line.
const STOPPED: &str = "{\"stopped\":true}\n";

pub(super) fn prepare(dir: &Path) -> Result<(), Error> {
    write_file(&dir.join("audit-policy.yaml"), POLICY)?;
    write_file(&dir.join(LOG_FILE), "")
}

pub(super) fn mark_stop(dir: &Path) -> Result<(), Error> {
    let log = File::options().append(true).open(dir.join(LOG_FILE));
    log.and_then(|mut log| log.write_all(STOPPED.as_bytes())).map_err(cannot("write to the audit log"))
}

/// A cursor in a cluster's audit log. A clone starts at the same position, and advances independently.
///
/// The log has every request except the API server's own, without bodies. A request is logged before its reply ends,
/// but a watcher can see the request's effect a moment earlier.
#[derive(Clone, Debug)]
pub struct AuditLog {
    path: PathBuf,
    offset: u64,
    user: Option<String>,
    open_watches: BTreeMap<String, AuditEvent>,
}

impl AuditLog {
    pub(super) fn at_end(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(LOG_FILE);
        let offset = path.metadata().map_err(cannot("read the audit log"))?.len();
        Ok(Self { path, offset, user: None, open_watches: BTreeMap::new() })
    }

    /// Limits the cursor to the requests of one user.
    #[must_use]
    pub fn for_user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into());
        self
    }

    /// The events since the last read, oldest first.
    pub fn read(&mut self) -> Result<Vec<AuditEvent>, Error> {
        self.read_lines().map_err(cannot("read the audit log"))
    }

    /// The watches that had begun and not ended, among the events read so far.
    pub fn open_watches(&self) -> impl Iterator<Item = &AuditEvent> {
        self.open_watches.values()
    }

    fn read_lines(&mut self) -> io::Result<Vec<AuditEvent>> {
        let mut file = BufReader::new(File::open(&self.path)?);
        file.seek(SeekFrom::Start(self.offset))?;
        // Searching for the user's name saves parsing the lines of other users. That works only if JSON does not escape
        // the name.
        let is_plain =
            |user: &String| user.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":-_.@".contains(&byte));
        let needle = self.user.clone().filter(is_plain).unwrap_or_default();
        let finder = memchr::memmem::Finder::new(&needle);

        let (mut events, mut line) = (Vec::new(), Vec::new());
        // A line with no newline is still being written, and is left for the next read.
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            if line.ends_with(STOPPED.as_bytes()) {
                self.open_watches.clear();
            } else if line.starts_with(b"{\"kind\"") && finder.find(&line).is_some() {
                // The cursor may have been created in the middle of a line. The check of the line's start skips that
                // remainder.
                events.extend(self.take(serde_json::from_slice(&line)?));
            }
            line.clear();
        }
        Ok(events)
    }

    fn take(&mut self, line: AuditLine) -> Option<AuditEvent> {
        if self.user.as_ref().is_some_and(|user| *user != line.user.username) {
            return None;
        }
        let event = AuditEvent {
            stage: if line.stage == "ResponseStarted" { AuditStage::Started } else { AuditStage::Complete },
            user: line.user.username,
            verb: line.verb,
            group: line.object_ref.api_group,
            resource: line.object_ref.resource,
            subresource: line.object_ref.subresource,
            namespace: line.object_ref.namespace,
            name: line.object_ref.name,
            code: line.response_status.code,
            uri: line.uri,
        };
        if event.verb == "watch" {
            match event.stage {
                AuditStage::Started => self.open_watches.insert(line.id, event.clone()),
                AuditStage::Complete => self.open_watches.remove(&line.id),
            };
        }
        Some(event)
    }
}

/// One request, or the start or the end of a watch. A string field that does not apply to the request is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEvent {
    /// How far the request had come.
    pub stage: AuditStage,
    /// Who sent it.
    pub user: String,
    /// The Kubernetes verb, such as `list` or `watch`. A server-side apply is a `patch`.
    pub verb: String,
    /// The API group.
    pub group: String,
    /// The resource, such as `deployments`.
    pub resource: String,
    /// The subresource, such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The reply's HTTP status.
    pub code: u16,
    /// The path and query.
    pub uri: String,
}

impl AuditEvent {
    /// Whether the request is a create, update, patch or delete, even if it failed.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

impl fmt::Display for AuditEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.verb, self.uri, self.code)
    }
}

/// The moment at which an [`AuditEvent`] was logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AuditStage {
    /// A long request, such as a watch, began to be answered.
    Started,
    /// The request ended. Every request is logged once at this stage.
    Complete,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AuditLine {
    #[serde(rename = "auditID")]
    id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    stage: String,
    verb: String,
    user: User,
    object_ref: ObjectRef,
    response_status: ResponseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}
