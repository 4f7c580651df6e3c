//! The settings of a member that the host adds.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use kube::config::{Kubeconfig, KubeconfigError};

use super::InProcessError;
use crate::{
    api::{Values, annotations::AWAKE},
    client::{Allowances, config_of_context, read_kubeconfig},
    hub_api::{ConnectionSpec, Credentials},
    object::identity::fingerprint,
    rules::suspend::request::{SuspendOptions, SuspendRequest},
};

pub(super) fn checked_schedule(schedule: &str) -> Result<SuspendOptions, InProcessError> {
    let options = SuspendOptions::read(|key| (key == AWAKE).then(|| schedule.to_owned()));
    options.problem(AWAKE).map_or(Ok(options), |why| Err(InProcessError::Schedule(why)))
}

pub(in crate::hub) fn read_trusted_kubeconfig(path: &Path) -> Result<Kubeconfig, InProcessError> {
    Kubeconfig::read_from(path).map_err(|error| {
        InProcessError::Kubeconfig(match error {
            // The parser's message quotes the lines around a mistake, and those lines can hold credentials.
            KubeconfigError::Parse(_) => format!("{} is not a kubeconfig in YAML or JSON", path.display()),
            error => format!("{}: {error}", path.display()),
        })
    })
}

/// How to reach a member. A [`kube::Config`] converts into one.
#[derive(Clone)]
#[must_use]
pub struct MemberConfig {
    config: kube::Config,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) values: Values,
    pub(super) suspend: SuspendRequest,
    pub(super) suspend_options: SuspendOptions,
    namespaces: Vec<String>,
    cluster_id: Option<String>,
}

impl From<kube::Config> for MemberConfig {
    fn from(config: kube::Config) -> Self {
        Self {
            config,
            labels: BTreeMap::new(),
            values: Values::new(),
            suspend: SuspendRequest::Run,
            suspend_options: SuspendOptions::default(),
            namespaces: Vec::new(),
            cluster_id: None,
        }
    }
}

impl MemberConfig {
    /// The current context of a kubeconfig file that you trust. As with kubectl, the file may run a plugin and refer to
    /// other files.
    pub async fn from_file(path: impl AsRef<Path>) -> Result<Self, InProcessError> {
        let kubeconfig = read_trusted_kubeconfig(path.as_ref())?;
        let context = kubeconfig.current_context.as_deref().unwrap_or_default();
        let config = config_of_context(&kubeconfig, context).map(Self::from);
        config.map_err(|error| InProcessError::Kubeconfig(format!("{}: {error}", path.as_ref().display())))
    }

    /// A kubeconfig that someone else wrote, for example in a Secret. It may hold only an https server and inline
    /// credentials.
    pub fn from_kubeconfig(text: impl AsRef<[u8]>) -> Result<Self, InProcessError> {
        let config = read_kubeconfig(text.as_ref(), Allowances::default());
        config.map(Self::from).map_err(|error| InProcessError::Kubeconfig(error.to_string()))
    }

    /// Adds a label, which [`Member::labels`](crate::Member::labels) shows.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a value for the Works that have `values`. It is merged over theirs.
    pub fn value(mut self, key: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.values.insert(key.into(), value.into());
        self
    }

    /// Limits the member to these namespaces. Works may have objects only there, and controllers see only those.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Refuses any cluster whose namespace `kube-system` has another UID.
    pub fn cluster_id(self, uid: impl Into<String>) -> Self {
        Self { cluster_id: Some(uid.into()), ..self }
    }

    /// Suspends every Work on the member that is not [exempt](super::InProcessHub::exempt_from_member_suspension).
    pub fn suspended(self, is_suspended: bool) -> Self {
        Self { suspend: if is_suspended { SuspendRequest::Suspend } else { SuspendRequest::Run }, ..self }
    }

    /// Suspends the member outside these hours, such as `Mon-Fri 08:00-20:00 Europe/Berlin`.
    pub fn awake(self, schedule: &str) -> Result<Self, InProcessError> {
        Ok(Self { suspend_options: checked_schedule(schedule)?, ..self })
    }

    /// Changes when the server or the credentials change.
    pub(in crate::hub) fn fingerprint(&self) -> u64 {
        // `Debug` leaves out the secrets, and shows the maps in the credentials in a random order.
        let mut config = self.config.clone();
        let mut credentials = serde_json::to_value(std::mem::take(&mut config.auth_info)).unwrap_or_default();
        credentials.sort_all_objects();
        fingerprint((format!("{config:?}"), credentials.to_string(), &config.headers))
    }

    pub(super) fn into_connection_spec(self) -> ConnectionSpec {
        ConnectionSpec {
            credentials: Credentials::Ready { fingerprint: self.fingerprint(), access: Arc::new(self.config.into()) },
            namespaces: self.namespaces,
            cluster_id: self.cluster_id,
        }
    }
}
