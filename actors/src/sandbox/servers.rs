//! One run of a cluster's processes: their files, flags and readiness.

use std::path::Path;

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kube::{Api, Client};
use tokio_util::sync::DropGuard;

use super::{
    Access, Tool, audit,
    error::{Cause, Error},
    host::{Host, Server, write_file},
    kubelet,
    pki::{CertificateAuthority, new_key},
    simulation,
};

/// Paths are relative to the cluster's folder.
const API_SERVER_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.96.0.0/16",
    // With this flag, the server reaches webhooks and aggregated APIs through their endpoints, and never dials a
    // Service's address. Pods here have no endpoints, so the server makes no connection.
    "--enable-aggregator-routing=true",
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--client-ca-file=ca.crt",
    "--authorization-mode=RBAC",
    "--allow-privileged=true",
    "--profiling=false",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=tokens.key",
    "--service-account-signing-key-file=tokens.key",
];

const CONTROLLER_MANAGER_FLAGS: &[&str] = &[
    "--kubeconfig=controllers.kubeconfig",
    "--secure-port=0",
    "--leader-elect=false",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
    "--root-ca-file=ca.crt",
    "--service-account-private-key-file=tokens.key",
    "--controllers=deployment,replicaset,replicationcontroller,statefulset,daemonset,job,cronjob,ttl-after-finished,\
     garbagecollector,namespace,serviceaccount,serviceaccount-token,clusterrole-aggregation,pvc-protection,\
     pv-protection",
];

/// Dropping this ends the processes, the API server last.
#[derive(Debug)]
pub(super) struct Servers {
    controllers: Option<(DropGuard, Server)>,
    pub(super) api_server: Server,
}

impl Servers {
    /// Writes the key for ServiceAccount tokens, which lasts as long as the cluster.
    pub(super) fn prepare(dir: &Path) -> Result<(), Error> {
        let key = new_key()?;
        // The file has both the private key and the public key, and each of the server's two flags reads the block that
        // it needs.
        write_file(&dir.join("tokens.key"), &(key.serialize_pem() + &key.public_key_pem()))
    }

    pub(super) async fn start(
        host: &Host,
        dir: &Path,
        authority: &CertificateAuthority,
        admin: &Access,
        release: Option<&str>,
        mut flags: Vec<String>,
    ) -> Result<Self, Error> {
        let (ca, identity) = (authority.pem(), authority.server()?);
        write_file(&dir.join("ca.crt"), &ca)?;
        write_file(&dir.join("server.crt"), &identity.certificate)?;
        write_file(&dir.join("server.key"), &identity.key)?;
        flags.splice(..0, API_SERVER_FLAGS.iter().map(ToString::to_string));

        let client = admin.client()?;
        let mut api_server = host.serve(Tool::KubeApiServer, release, dir, &flags).await?;
        api_server.ready(|| is_serving(admin, &client, &ca)).await?;
        Ok(Self { controllers: None, api_server })
    }

    pub(super) async fn start_controllers(
        &mut self,
        host: &Host,
        release: Option<&str>,
        dir: &Path,
        access: Access,
        simulates: bool,
    ) -> Result<(), Error> {
        access.write(dir.join("controllers.kubeconfig"))?;
        let client = access.client()?;
        kubelet::register_nodes(&client).await?;
        let flags: Vec<_> = CONTROLLER_MANAGER_FLAGS.iter().map(ToString::to_string).collect();
        let mut server = host.serve(Tool::KubeControllerManager, release, dir, &flags).await?;
        let accounts = Api::<ServiceAccount>::namespaced(client, "default");
        server.ready(|| async { Ok(accounts.get("default").await.map(drop)?) }).await?;
        let stand_ins = async move {
            let simulation = OptionFuture::from(simulates.then(|| simulation::run(access.clone())));
            tokio::join!(kubelet::run(access), simulation);
        };
        self.controllers = Some((host.run(stand_ins), server));
        Ok(())
    }
}

/// The flags that depend on a cluster's options.
pub(super) fn option_flags(controllers: bool, audit: bool) -> Vec<String> {
    // ServiceAccount admission refuses a Pod until a controller has created its account. Nothing here would remove the
    // taint of a new Node. Only a controller removes the finalizer that protects a volume.
    let mut disabled = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition".to_owned();
    if !controllers {
        disabled.push_str(",StorageObjectInUseProtection");
    }
    let audit_flags = if audit { audit::FLAGS } else { &[] };
    audit_flags.iter().map(ToString::to_string).chain([disabled]).collect()
}

/// Succeeds if the server is ready, and has created the objects that it creates in the background.
async fn is_serving(admin: &Access, client: &Client, ca: &str) -> Result<(), Cause> {
    admin.listening().await?;
    client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
    Api::<Namespace>::all(client.clone()).get("default").await?;
    let system = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
    let published = system.get("extension-apiserver-authentication").await?.data.unwrap_or_default();
    if published.get("client-ca-file").is_some_and(|bundle| bundle.contains(ca)) {
        Ok(())
    } else {
        Err("the client CA is not published yet".into())
    }
}
