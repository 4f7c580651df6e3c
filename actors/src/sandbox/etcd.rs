//! The etcd that a sandbox's clusters share. It requires client certificates, since other users of the machine can
//! reach loopback.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Access, Tool,
    error::{Cause, Error, cannot},
    host::{Host, Server, write_file},
    pki::CertificateAuthority,
    port::Port,
};

const QUOTA_BYTES: u64 = 8 << 30;
const DATA_FOLDER: &str = "etcd.data";

/// The data of all a sandbox's clusters at one instant. See [`Sandbox::restore`](super::Sandbox::restore).
#[derive(Debug)]
pub struct Snapshot(tempfile::TempDir);

#[derive(Debug)]
pub(super) struct Etcd {
    access: Access,
    dir: PathBuf,
    args: Vec<String>,
    /// `None` during a restore.
    server: Mutex<Option<Server>>,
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
            format!("--data-dir={DATA_FOLDER}"),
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
        let etcd = Self { access, dir, args, server: Mutex::default(), _ports: [clients, peers] };
        etcd.serve(host).await?;
        Ok(etcd)
    }

    async fn serve(&self, host: &Host) -> Result<(), Error> {
        let client = self.access.client()?;
        let mut server = host.serve(Tool::Etcd, None, &self.dir, &self.args).await?;
        let answers = || async {
            self.access.listening().await?;
            client.request_text(http::Request::get("/health").body(Vec::new())?).await?;
            Ok(())
        };
        server.ready(answers).await?;
        *self.server.lock() = Some(server);
        Ok(())
    }

    /// Copies the data while etcd is frozen, so that the copy is of one instant.
    pub(super) fn snapshot(&self) -> Result<Snapshot, Error> {
        let copy = tempfile::tempdir_in(&self.dir).map_err(cannot("create a folder for a snapshot"))?;
        let server = self.server.lock();
        server.iter().try_for_each(Server::freeze)?;
        let copied = copy_folder(&self.dir.join(DATA_FOLDER), copy.path());
        server.iter().try_for_each(Server::thaw)?;
        copied.map(|()| Snapshot(copy)).map_err(cannot("copy etcd's data"))
    }

    pub(super) async fn restore(&self, host: &Host, Snapshot(copy): &Snapshot) -> Result<(), Error> {
        self.server.lock().take();
        let data = self.dir.join(DATA_FOLDER);
        fs::remove_dir_all(&data)
            .and_then(|()| copy_folder(copy.path(), &data))
            .map_err(cannot("restore etcd's data"))?;
        self.serve(host).await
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

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()))?;
        } else if entry.path().extension().is_none_or(|extension| extension != "tmp") {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

async fn call(client: &Client, method: &str, body: &Value) -> Result<Value, Cause> {
    let request = http::Request::post(format!("/v3/kv/{method}")).body(serde_json::to_vec(body)?)?;
    Ok(client.request(request).await?)
}
