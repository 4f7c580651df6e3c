//! Requests to an API server, each with a deadline and an error that says what was being tried.

use std::fmt::Debug;
use std::time::Duration;

use fleetcast_actors::internal::{ConnectError, FleetRole, kube_client};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, GroupVersionKind, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Status;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 200;
const FIELD_MANAGER: &str = "fleetcast-cli";

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} at {url}")]
    Request {
        action: String,
        url: String,
        #[source]
        source: Box<kube::Error>,
    },
    #[error("cannot get credentials at {url}")]
    Credentials {
        url: String,
        #[source]
        source: ConnectError,
    },
    #[error("{url}: {why}")]
    TooOld { url: String, why: String },
    #[error("cannot {action}: {url} did not answer within {} s", DEADLINE.as_secs())]
    Timeout { action: String, url: String },
    #[error(
        "{url} is not a Fleetcast hub; check --context, or run `fleetcast crds | kubectl apply --server-side -f -`"
    )]
    NotAHub { url: String },
}

impl Error {
    /// Whether the server answered 401 or 403, so that a retry is useless.
    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(401 | 403))
    }

    /// Checks the message, because admission and quotas also answer 403.
    pub fn is_refused_by_rbac(&self) -> bool {
        self.is_forbidden_with("is forbidden: User \"")
    }

    pub fn is_over_quota(&self) -> bool {
        self.is_forbidden_with("exceeded quota")
    }

    fn is_forbidden_with(&self, words: &str) -> bool {
        self.status().is_some_and(|status| status.code == 403 && status.message.contains(words))
    }

    /// Whether a create failed because the name is taken. The code does not tell: a busy ResourceQuota also gives 409.
    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    fn status(&self) -> Option<&Status> {
        let Self::Request { source, .. } = self else { return None };
        let kube::Error::Api(status) = &**source else { return None };
        Some(status)
    }
}

/// A resource type that can be read and written.
pub trait Object: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static> Object for K {}

/// One namespace of one cluster.
pub struct Server {
    client: Client,
    pub url: String,
    /// The DER certificates that verify the server. If empty, the system's authorities do.
    pub authorities: Vec<Vec<u8>>,
    pub namespace: String,
}

impl Server {
    pub async fn new(config: kube::Config) -> Result<Self, Error> {
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = config.default_namespace.clone();
        let authorities = config.root_cert.clone().unwrap_or_default();
        match kube_client(config).await {
            Ok(client) => Ok(Self { client, url, authorities, namespace }),
            Err(source) => Err(Error::Credentials { url, source }),
        }
    }

    /// Fails if the server says that its release of Kubernetes is too old for `role`.
    pub async fn check_version(&self, role: FleetRole) -> Result<(), Error> {
        check_version(&self.client, &self.url, role).await
    }

    /// The objects of a kind in the namespace.
    pub fn objects<K: Object<Scope = NamespaceResourceScope>>(&self) -> Objects<K> {
        self.objects_in(&self.namespace)
    }

    /// The objects of a kind in another namespace.
    pub fn objects_in<K: Object<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Objects<K> {
        Objects { api: Api::namespaced(self.client.clone(), namespace), url: self.url.clone() }
    }

    /// The resource that serves a kind, such as `deployments`, if discovery names one in time.
    pub async fn plural(&self, kind: &GroupVersionKind) -> Option<String> {
        let found = tokio::time::timeout(DEADLINE, kube::discovery::pinned_kind(&self.client, kind)).await;
        found.ok()?.ok().map(|(resource, _)| resource.plural)
    }

    /// The objects of a kind that has no namespace, or of all namespaces.
    pub fn cluster_objects<K: Object>(&self) -> Objects<K> {
        Objects { api: Api::all(self.client.clone()), url: self.url.clone() }
    }
}

/// The objects of one kind on a [`Server`].
pub struct Objects<K> {
    pub api: Api<K>,
    url: String,
}

impl<K: Object> Objects<K> {
    pub async fn get(&self, name: &str) -> Result<Option<K>, Error> {
        ignore_not_found(self.call("read", name, self.api.get(name)).await)
    }

    /// The object, and the time of the answer by the server's clock, to the second.
    pub async fn get_with_server_time(&self, name: &str) -> Result<Option<(K, Timestamp)>, Error> {
        let read = async {
            let request = kube::core::Request::new(self.api.resource_url()).get(name, &Default::default());
            let request = request.map_err(kube::Error::BuildRequest)?.map(Into::into);
            let (head, body) = self.api.clone().into_client().send(request).await?.into_parts();
            let body = body.collect_bytes().await?;
            if !head.status.is_success() {
                return Err(kube::Error::Api(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?));
            }
            let date = head.headers.get(http::header::DATE);
            let time = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
            Ok((serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?, time.unwrap_or_else(Timestamp::now)))
        };
        ignore_not_found(self.call("read", name, read).await)
    }

    pub async fn list(&self, params: ListParams) -> Result<Vec<K>, Error> {
        let mut params = params.limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let page = self.call("list", "", self.api.list(&params)).await?;
            objects.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Creates the object. If the object has a resourceVersion, replaces that version.
    pub async fn put(&self, object: &K) -> Result<K, Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        let name = object.name_any();
        match object.meta().resource_version {
            Some(_) => self.call("update", &name, self.api.replace(&name, &params, object)).await,
            None => self.call("create", &name, self.api.create(&params, object)).await,
        }
    }

    /// Like [`Self::put`], but fails where an outdated CRD would drop a field.
    pub async fn put_whole(&self, object: &K) -> Result<K, Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        let (name, is_new) = (object.name_any(), object.meta().resource_version.is_none());
        let write = async {
            let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
            let requests = kube::core::Request::new(self.api.resource_url());
            let request = if is_new { requests.create(&params, body) } else { requests.replace(&name, &params, body) };
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            // kube has this option only for patches.
            let uri = format!("{}&fieldValidation=Strict", request.uri()).parse::<http::Uri>();
            *request.uri_mut() = uri.map_err(|error| kube::Error::HttpError(error.into()))?;
            self.api.clone().into_client().request(request).await
        };
        self.call(if is_new { "create" } else { "update" }, &name, write).await.map_err(|error| {
            let unknown = error.status().and_then(|status| status.message.split_once("strict decoding error: "));
            let why =
                unknown.map(|(_, fields)| format!("its CRDs are too old ({fields}); upgrade Fleetcast on the hub"));
            why.map_or(error, |why| Error::TooOld { url: self.url.clone(), why })
        })
    }

    /// The object as the server would create it. Nothing is stored.
    pub async fn create_dry_run(&self, object: &K) -> Result<K, Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: true };
        self.call("create", &object.name_any(), self.api.create(&params, object)).await
    }

    /// Sends a JSON merge patch. Returns `None` if the object does not exist.
    pub async fn merge(&self, name: &str, patch: Value) -> Result<Option<K>, Error> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        ignore_not_found(self.call("update", name, self.api.patch(name, &params, &Patch::Merge(patch))).await)
    }

    /// Removes a finalizer from the object with this UID, if that object exists and has it. Only for built-in kinds.
    pub async fn remove_finalizer(&self, name: &str, uid: &str, finalizer: &str) -> Result<(), Error> {
        let has_it = |object: &K| {
            object.uid().as_deref() == Some(uid) && object.finalizers().iter().any(|found| found == finalizer)
        };
        if !self.get(name).await?.is_some_and(|object| has_it(&object)) {
            return Ok(());
        }
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let patch = serde_json::json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": [finalizer]}});
        ignore_not_found(self.call("update", name, self.api.patch(name, &params, &Patch::Strategic(patch))).await)
            .map(drop)
    }

    /// Deletes the object with a precondition on its UID, so that a newer object of the same name is not deleted.
    pub async fn delete(&self, object: &K) -> Result<(), Error> {
        let params =
            DeleteParams::background().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        let name = object.name_any();
        ignore_not_found(self.call("delete", &name, self.api.delete(&name, &params)).await).map(drop)
    }

    async fn call<T>(
        &self,
        verb: &str,
        name: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let action = match name {
            "" => format!("{verb} {}s", K::kind(&())),
            _ => format!("{verb} {} {name:?}", K::kind(&())),
        };
        let url = self.url.clone();
        match tokio::time::timeout(DEADLINE, request).await {
            Ok(Ok(reply)) => Ok(reply),
            // A 404 for a missing object has the object's name in its details. A 404 for a missing CRD has no name.
            Ok(Err(kube::Error::Api(status)))
                if status.code == 404
                    && K::group(&()) == "fleetcast.io"
                    && status.details.as_ref().is_none_or(|details| details.name.is_empty()) =>
            {
                check_version(&self.api.clone().into_client(), &url, FleetRole::Hub).await?;
                Err(Error::NotAHub { url })
            }
            Ok(Err(source)) => Err(Error::Request { action, url, source: source.into() }),
            Err(_) => Err(Error::Timeout { action, url }),
        }
    }
}

async fn check_version(client: &Client, url: &str, role: FleetRole) -> Result<(), Error> {
    let version = tokio::time::timeout(DEADLINE, client.apiserver_version()).await.ok().and_then(Result::ok);
    let why = version.and_then(|version| role.why_too_old(&version.git_version));
    why.map_or(Ok(()), |why| Err(Error::TooOld { url: url.to_owned(), why }))
}

fn ignore_not_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        result => result.map(Some),
    }
}
