//! The programs' official release downloads.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

use super::{HELM_VERSION, KUSTOMIZE_VERSION, Tool, report};
use crate::sandbox::error::{Cause, Error, cannot};

const ETCD_VERSION: &str = "3.6.5";
const MAX_BYTES: u64 = 1 << 30;
const REPLY_DEADLINE: Duration = Duration::from_secs(60);
const BODY_DEADLINE: Duration = Duration::from_secs(60 * 60);

pub(super) struct Release {
    tool: Tool,
    version: String,
    /// The program itself, or a `.tar.gz` that holds it.
    pub(super) url: String,
    pub(super) checksums_url: String,
}

impl Release {
    /// `None` where the makers publish nothing that can be used. `os` and `arch` are Rust's names.
    pub(super) fn of(tool: Tool, kubernetes_version: &str, os: &str, arch: &str, prefix: &str) -> Option<Self> {
        let os = match (os, tool) {
            ("linux", _) => "linux",
            ("macos", Tool::Kubectl | Tool::Helm | Tool::Kustomize) => "darwin",
            _ => return None,
        };
        let arch = match arch {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "s390x" => "s390x",
            _ => return None,
        };
        let (version, url, checksums_url) = match tool {
            Tool::KubeApiServer | Tool::KubeControllerManager | Tool::Kubectl => {
                let url = format!("{prefix}dl.k8s.io/release/v{kubernetes_version}/bin/{os}/{arch}/{tool}");
                (kubernetes_version, url.clone(), format!("{url}.sha256"))
            }
            Tool::Etcd => {
                let base = format!("{prefix}github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}");
                (ETCD_VERSION, format!("{base}/etcd-v{ETCD_VERSION}-{os}-{arch}.tar.gz"), format!("{base}/SHA256SUMS"))
            }
            Tool::Helm => {
                let url = format!("{prefix}get.helm.sh/helm-v{HELM_VERSION}-{os}-{arch}.tar.gz");
                (HELM_VERSION, url.clone(), format!("{url}.sha256sum"))
            }
            Tool::Kustomize => {
                let version = KUSTOMIZE_VERSION;
                let base =
                    format!("{prefix}github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{version}");
                (version, format!("{base}/kustomize_v{version}_{os}_{arch}.tar.gz"), format!("{base}/checksums.txt"))
            }
        };
        Some(Self { tool, version: version.to_owned(), url, checksums_url })
    }

    pub(super) fn folder(&self, cache: &Path) -> PathBuf {
        cache.join(format!("{}-{}", self.tool, self.version))
    }

    pub(super) fn file_name(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }

    /// The file gets the program's name only when it is complete and verified.
    pub(super) fn install(&self, cache: &Path) -> Result<PathBuf, Error> {
        report(format_args!("Downloading {}", self.url));
        #[allow(deprecated, reason = "ring is the provider that kube uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .root_certs(RootCerts::PlatformVerifier)
                    .unversioned_rustls_crypto_provider(provider)
                    .build(),
            )
            .timeout_connect(Some(REPLY_DEADLINE))
            .timeout_recv_response(Some(REPLY_DEADLINE))
            .timeout_recv_body(Some(BODY_DEADLINE));
        // A redirect must not lead from HTTPS to HTTP. Only a test's server on loopback uses HTTP, and that server
        // needs no proxy.
        config = if self.url.starts_with("https:") { config.https_only(true) } else { config.proxy(None) };
        let agent = config.build().new_agent();

        let failed = |url: &str, source| Error::Download { url: url.to_owned(), source };
        let expected = self.published_checksum(&agent).map_err(|source| failed(&self.checksums_url, source))?;
        let mut download = tempfile::tempfile_in(cache).map_err(cannot(format!("create a file in {cache:?}")))?;
        let actual = self.download(&agent, &mut download).map_err(|source| failed(&self.url, source))?;
        if actual != expected {
            return Err(Error::Checksum { url: self.url.clone(), expected, actual });
        }
        self.unpack(download, &self.folder(cache)).map_err(cannot(format!("unpack {}", self.url)))
    }

    /// Reads a bare checksum, or the lines that `sha256sum` prints.
    fn published_checksum(&self, agent: &Agent) -> Result<String, Cause> {
        let text = agent.get(&self.checksums_url).call()?.body_mut().read_to_string()?;
        let checksum = text.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let checksum =
                words.next().filter(|word| word.len() == 64 && word.bytes().all(|c| c.is_ascii_hexdigit()))?;
            words.next().is_none_or(|name| name.trim_start_matches('*') == self.file_name()).then_some(checksum)
        });
        Ok(checksum.ok_or_else(|| format!("it has no checksum for {}", self.file_name()))?.to_ascii_lowercase())
    }

    /// Returns the checksum of what arrived.
    fn download(&self, agent: &Agent, file: &mut File) -> Result<String, Cause> {
        let body = agent.get(&self.url).call()?.into_body();
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
        let progress = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
        let mut reader = progress.wrap_read(body.into_with_config().limit(MAX_BYTES).reader());
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 * 1024]);
        while let length @ 1.. = reader.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
        }
        progress.finish_and_clear();
        Ok(format!("{:x}", hasher.finalize()))
    }

    fn unpack(&self, mut download: File, folder: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(folder)?;
        let unfinished = folder.join("unfinished");
        let mut program = File::create(&unfinished)?;
        download.rewind()?;
        if self.url.ends_with(".tar.gz") {
            self.extract(download, &mut program)?;
        } else {
            io::copy(&mut download, &mut program)?;
        }
        program.set_permissions(Permissions::from_mode(0o755))?;
        program.sync_all()?;
        let path = folder.join(self.tool.name());
        fs::rename(unfinished, &path)?;
        Ok(path)
    }

    fn extract(&self, archive: File, program: &mut File) -> io::Result<()> {
        for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() && entry.path()?.ends_with(self.tool.name()) {
                return io::copy(&mut entry, program).map(drop);
            }
        }
        Err(io::Error::other(format!("the archive holds no {}", self.tool)))
    }
}
