use std::process::ExitStatus;

use super::Tool;

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a sandbox operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program is missing, and there is no way to install it on this system.
    #[error(
        "{tool} was not found, and its makers publish no build that can be installed for {platform}: install {needs}, \
         and put it on PATH or name its folder in KUBEBUILDER_ASSETS"
    )]
    #[non_exhaustive]
    NotInstallable {
        /// The program.
        tool: Tool,
        /// The operating system and processor.
        platform: String,
        /// What to install by hand.
        needs: String,
        /// Why conda-forge did not help, if it was tried.
        #[source]
        source: Option<Cause>,
    },
    /// A release could not be downloaded.
    #[error("cannot download {url}; with no network, name a folder that holds the program in KUBEBUILDER_ASSETS")]
    #[non_exhaustive]
    Download {
        /// What was asked for.
        url: String,
        /// The cause.
        #[source]
        source: Cause,
    },
    /// A download does not match its published checksum, and was discarded.
    #[error("{url} has SHA-256 {actual}, not the published {expected}; nothing was installed, so try again")]
    #[non_exhaustive]
    Checksum {
        /// What was downloaded.
        url: String,
        /// The published checksum.
        expected: String,
        /// The checksum of what arrived.
        actual: String,
    },
    /// A cluster's name is malformed or taken.
    #[error("cannot name a cluster {name:?}: use an unused name of 1 to 63 lower-case letters, digits and hyphens")]
    #[non_exhaustive]
    ClusterName {
        /// The name.
        name: String,
    },
    /// No cluster has this name.
    #[error("the sandbox has no cluster named {name:?}")]
    #[non_exhaustive]
    UnknownCluster {
        /// The name.
        name: String,
    },
    /// The cluster's API server is not running.
    #[error("cluster {name} is stopped: restart it first")]
    #[non_exhaustive]
    Stopped {
        /// The cluster.
        name: String,
    },
    /// The cluster keeps no audit log.
    #[error("cluster {name} was started without an audit log")]
    #[non_exhaustive]
    NoAuditLog {
        /// The cluster.
        name: String,
    },
    /// A server ended while it was starting.
    #[error("{tool} ended while starting ({status}); its log ends:\n{log}")]
    #[non_exhaustive]
    Exited {
        /// The server.
        tool: Tool,
        /// How it ended.
        status: ExitStatus,
        /// The end of its log.
        log: String,
    },
    /// A server did not become ready in time.
    #[error("{tool} did not become ready in time; its log ends:\n{log}")]
    #[non_exhaustive]
    NotReady {
        /// The server.
        tool: Tool,
        /// The end of its log.
        log: String,
        /// Why the last probe failed.
        #[source]
        source: Cause,
    },
    /// A step with a file, a process, a certificate or a request failed.
    #[error("cannot {step}")]
    #[non_exhaustive]
    Step {
        /// What was being done.
        step: String,
        /// The cause.
        #[source]
        source: Cause,
    },
}

/// For `map_err`: names the step that failed.
pub(super) fn cannot<E: Into<Cause>>(step: impl Into<String>) -> impl FnOnce(E) -> Error {
    move |source| Error::Step { step: step.into(), source: source.into() }
}
