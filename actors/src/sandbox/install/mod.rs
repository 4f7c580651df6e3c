//! Finding the programs, and installing those that are missing.

mod release;
#[cfg(test)]
mod tests;

use std::{
    env, fmt,
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use self::release::Release;
use super::{
    error::{Error, cannot},
    host::write_file,
};

const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";
const KUSTOMIZE_VERSION: &str = "5.8.1";

/// Written into a conda environment last, so that an interrupted installation is never used.
const COMPLETE: &str = ".complete";

/// A program that the sandbox can find or install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tool {
    /// `etcd`.
    Etcd,
    /// `kube-apiserver`.
    KubeApiServer,
    /// `kube-controller-manager`.
    KubeControllerManager,
    /// `kubectl`. A `kubectl` on PATH is used only if `kube-apiserver` is in the same folder, so that their versions
    /// match.
    Kubectl,
    /// `helm`.
    Helm,
    /// `kustomize`.
    Kustomize,
}

impl Tool {
    /// Finds the program in the folder `KUBEBUILDER_ASSETS`, on PATH, or in `fleetcast` in the user's cache folder.
    ///
    /// A missing program is installed in the cache, with progress on standard error. It comes from conda-forge if
    /// `micromamba`, `mamba` or `conda` is on PATH. Otherwise it comes from its makers' release, and the checksum is
    /// verified. If several processes ask at the same time, only one installs the program.
    pub async fn path(self) -> Result<PathBuf, Error> {
        self.path_from(Installer::from_env()).await
    }

    /// Like [`Self::path`], for a program of this release of Kubernetes. It is looked for only in the cache.
    pub(super) async fn path_of_release(self, version: &str) -> Result<PathBuf, Error> {
        self.path_from(Installer { other_kubernetes: Some(version.to_owned()), ..Installer::from_env() }).await
    }

    async fn path_from(self, installer: Installer) -> Result<PathBuf, Error> {
        let found = tokio::task::spawn_blocking(move || installer.provide(self)).await;
        let path = found.map_err(cannot(format!("look for {self}")))??;
        std::path::absolute(&path).map_err(cannot(format!("resolve {path:?}")))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiServer => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
        }
    }

    fn needs(self) -> String {
        match self {
            Self::Helm => format!("helm {HELM_VERSION}"),
            Self::Kustomize => format!("kustomize {KUSTOMIZE_VERSION}"),
            Self::Etcd | Self::KubeApiServer | Self::KubeControllerManager | Self::Kubectl => format!(
                "etcd 3.4 or later (on macOS: `brew install etcd`) and Kubernetes {KUBERNETES_VERSION} (in its source \
                 tree: `make kube-apiserver kube-controller-manager kubectl`)"
            ),
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The folders and the platform that finding and installing depend on. Tests replace them.
struct Installer {
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    cache: Option<PathBuf>,
    os: &'static str,
    arch: &'static str,
    /// The text before the host name in each release's URL.
    url_prefix: String,
    /// Set to get exactly this release of Kubernetes, in place of whichever is found.
    other_kubernetes: Option<String>,
}

impl Installer {
    fn from_env() -> Self {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
        let cache = folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(in_home)));
        Self {
            assets: folder("KUBEBUILDER_ASSETS"),
            path: env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            cache: cache.map(|cache| cache.join("fleetcast")),
            os: env::consts::OS,
            arch: env::consts::ARCH,
            url_prefix: "https://".to_owned(),
            other_kubernetes: None,
        }
    }

    fn provide(&self, tool: Tool) -> Result<PathBuf, Error> {
        if let Some(found) = self.find(tool) {
            return Ok(found);
        }
        let no_cache = || cannot(format!("install {tool}"))("there is no cache folder: set HOME or XDG_CACHE_HOME");
        let cache = self.cache.as_deref().ok_or_else(no_cache)?;
        let _lock = lock(cache).map_err(cannot(format!("lock {cache:?}")))?;
        if let Some(found) = self.find(tool) {
            return Ok(found);
        }

        let conda = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(|name| self.path.iter().find_map(|dir| program_in(dir, name)));
        let conda = conda.filter(|_| tool != Tool::Etcd || self.conda_has_etcd());
        let conda_error = match conda.map(|conda| self.install_with_conda(&conda, tool, cache)) {
            Some(Ok(installed)) => return Ok(installed),
            Some(Err(error)) => Some(error),
            None => None,
        };
        let Some(release) = self.release(tool) else {
            let platform = format!("{} on {}", self.os, self.arch);
            return Err(Error::NotInstallable {
                tool,
                platform,
                needs: tool.needs(),
                source: conda_error.map(Into::into),
            });
        };
        if let Some(error) = conda_error {
            report(format_args!("Trying the official release of {tool}: {error}"));
        }
        release.install(cache)
    }

    fn release(&self, tool: Tool) -> Option<Release> {
        Release::of(tool, self.kubernetes_version(), self.os, self.arch, &self.url_prefix)
    }

    fn kubernetes_version(&self) -> &str {
        self.other_kubernetes.as_deref().unwrap_or(KUBERNETES_VERSION)
    }

    fn conda_has_etcd(&self) -> bool {
        (self.os, self.arch) == ("linux", "x86_64")
    }

    /// The name of the conda environment that has the program, and that environment's packages.
    fn conda_environment(&self, tool: Tool) -> (String, Vec<String>) {
        match tool {
            Tool::Helm => (format!("conda-helm-{HELM_VERSION}"), vec![format!("kubernetes-helm={HELM_VERSION}")]),
            Tool::Kustomize => {
                (format!("conda-kustomize-{KUSTOMIZE_VERSION}"), vec![format!("kustomize={KUSTOMIZE_VERSION}")])
            }
            Tool::Etcd | Tool::KubeApiServer | Tool::KubeControllerManager | Tool::Kubectl => {
                let version = self.kubernetes_version();
                let mut packages = vec![format!("kubernetes-server={version}")];
                if self.other_kubernetes.is_none() {
                    packages.push(format!("kubernetes-client={version}"));
                    packages.extend(self.conda_has_etcd().then(|| "etcd".to_owned()));
                }
                (format!("conda-kubernetes-{version}"), packages)
            }
        }
    }

    fn install_with_conda(&self, conda: &Path, tool: Tool, cache: &Path) -> Result<PathBuf, Error> {
        let (name, packages) = self.conda_environment(tool);
        let environment = cache.join(name);
        let step = format!("install {} from conda-forge", packages.join(" "));
        report(format_args!("Installing {} from conda-forge in {}", packages.join(" "), environment.display()));
        if environment.exists() {
            fs::remove_dir_all(&environment).map_err(cannot(format!("remove the unfinished {environment:?}")))?;
        }
        let mut command = Command::new(conda);
        command
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(&environment);
        let status =
            command.args(packages).stdin(Stdio::null()).stdout(std::io::stderr()).status().map_err(cannot(&step))?;
        let installed = program_in(&environment.join("bin"), tool.name()).filter(|_| status.success());
        let installed = installed.ok_or_else(|| cannot(step)(format!("{conda:?} gave no {tool} ({status})")))?;
        write_file(&environment.join(COMPLETE), "")?;
        Ok(installed)
    }

    fn find(&self, tool: Tool) -> Option<PathBuf> {
        let matches_server =
            |dir: &&PathBuf| tool != Tool::Kubectl || program_in(dir, Tool::KubeApiServer.name()).is_some();
        let folders = self.assets.iter().chain(self.path.iter().filter(matches_server));
        let mut folders = folders.filter(|_| self.other_kubernetes.is_none());
        folders.find_map(|dir| program_in(dir, tool.name())).or_else(|| {
            let cache = self.cache.as_ref()?;
            let environment = cache.join(self.conda_environment(tool).0);
            let from_conda = program_in(&environment.join("bin"), tool.name());
            from_conda
                .filter(|_| environment.join(COMPLETE).exists())
                .or_else(|| program_in(&self.release(tool)?.folder(cache), tool.name()))
        })
    }
}

fn program_in(dir: &Path, name: &str) -> Option<PathBuf> {
    let path = dir.join(name);
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0).then_some(path)
}

fn lock(cache: &Path) -> std::io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("install.lock"))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            report(format_args!("Waiting for another installation in {}", cache.display()));
            file.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    Ok(file)
}

/// Avoids `eprintln!`, because a test harness would capture its output during a long wait. This crate's own tests print
/// nothing.
fn report(line: fmt::Arguments<'_>) {
    if !cfg!(test) {
        let _ = writeln!(std::io::stderr(), "{line}");
    }
}
