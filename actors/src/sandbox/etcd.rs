//! The etcd that a sandbox's clusters share. It requires client certificates, since other users of the machine can
//! reach loopback.

use std::path::PathBuf;

use kube::Client;
use serde_json::{Value, json};

use super::{
    Access, Tool,
    error::{Cause, Error, cannot},
    host::{Host, Server, write_file},
    pki::CertificateAuthority,
    port::Port,
};

const QUOTA_BYTES: u64 = 8 << 30;

#[derive(Debug)]
pub(super) struct Etcd {
    access: Access,
    dir: PathBuf,
    _server: Server,
    _ports: [Port; 2],
}

impl Etcd {
    pub(super) async fn start(host: &Host, request_limit: Option<usize>) -> Result<Self, Error> {
        let dir = host.dir().to_owned();
        let authority = CertificateAuthority::new("etcd")?;
        let identity = authority.server()?;
        write_file(&dir.join("etcd-ca.crt"), &authority.pem())?;
        write_file(&dir.join("etcd.crt"), &identity.certificate)?;
        write_file(&dir.join("etcd.key"), &identity.key)?;

        let (clients, peers) = (Port::reserve()?, Port::reserve()?);
        let mut args = vec![
            "--data-dir=etcd.data".to_owned(),
            "--unsafe-no-fsync".to_owned(),
            format!("--quota-backend-bytes={QUOTA_BYTES}"),
            format!("--listen-client-urls=https://{}", clients.addr()),
            format!("--advertise-client-urls=https://{}", clients.addr()),
            format!("--listen-peer-urls=https://{}", peers.addr()),
            format!("--initial-advertise-peer-urls=https://{}", peers.addr()),
            format!("--initial-cluster=default=https://{}", peers.addr()),
        ];
        for flag in ["cert-file=etcd.crt", "key-file=etcd.key", "trusted-ca-file=etcd-ca.crt", "client-cert-auth"] {
            args.extend([format!("--{flag}"), format!("--peer-{flag}")]);
        }
        args.extend(request_limit.map(|bytes| format!("--max-request-bytes={bytes}")));

        let access = Access::new("etcd", clients.addr(), &authority, &identity);
        let client = access.client()?;
        let mut server = host.serve(Tool::Etcd, &dir, &args).await?;
        let answers = || async {
            access.listening().await?;
            client.request_text(http::Request::get("/health").body(Vec::new())?).await?;
            Ok(())
        };
        server.ready(answers).await?;
        Ok(Self { access, dir, _server: server, _ports: [clients, peers] })
    }

    /// The flags with which an API server keeps a cluster's data here.
    pub(super) fn flags(&self, cluster: &str) -> [String; 5] {
        [
            format!("--etcd-servers={}", self.access.url()),
            format!("--etcd-prefix=/{cluster}"),
            format!("--etcd-cafile={}", self.dir.join("etcd-ca.crt").display()),
            format!("--etcd-certfile={}", self.dir.join("etcd.crt").display()),
            format!("--etcd-keyfile={}", self.dir.join("etcd.key").display()),
        ]
    }

    pub(super) async fn compact(&self) -> Result<(), Error> {
        let client = self.access.client()?;
        let compact = async {
            // etcd refuses to compact a revision twice, so a write first creates a new revision. The key is "tick" in
            // base64.
            let written = call(&client, "put", &json!({"key": "dGljaw=="})).await?;
            call(&client, "compaction", &json!({"revision": written["header"]["revision"], "physical": true})).await
        };
        compact.await.map(drop).map_err(cannot("compact etcd"))
    }
}

async fn call(client: &Client, method: &str, body: &Value) -> Result<Value, Cause> {
    let request = http::Request::post(format!("/v3/kv/{method}")).body(serde_json::to_vec(body)?)?;
    Ok(client.request(request).await?)
}
