use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    net::TcpListener,
    sync::Arc,
};

use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::*;

/// A machine with no programs, whose releases come from a server on loopback.
struct Machine {
    installer: Installer,
    /// By URL. Each is served once, so a second download fails.
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    home: tempfile::TempDir,
}

impl Machine {
    fn new(os: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let home = tempfile::tempdir().unwrap();
        let installer = Installer {
            assets: Some(home.path().join("assets")),
            path: vec![home.path().join("bin")],
            cache: Some(home.path().join("cache")),
            os,
            arch: "x86_64",
            url_prefix: format!("{origin}/"),
            other_kubernetes: None,
        };
        let files = Arc::new(Mutex::new(HashMap::<String, Vec<u8>>::new()));
        let served = Arc::clone(&files);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = served.lock().remove(&format!("{origin}{}", head[0].split(' ').nth(1).unwrap()));
                let (code, body) = body.map_or((404, Vec::new()), |body| (200, body));
                write!(stream, "HTTP/1.1 {code} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        Self { installer, files, home }
    }

    /// Publishes a program whose content is its name, laid out as its makers do.
    fn publish(&self, tool: Tool) -> Release {
        let release = self.installer.release(tool).unwrap();
        let (file, checksums) = if release.url.ends_with(".tar.gz") {
            let file = archive(&[("release/README.md", "read me"), (&format!("release/{tool}"), tool.name())]);
            let checksums =
                format!("{}  other.zip\n{:x}  {}\n", "0".repeat(64), Sha256::digest(&file), release.file_name());
            (file, checksums)
        } else {
            (tool.name().into(), format!("{:x}", Sha256::digest(tool.name())))
        };
        self.files.lock().extend([(release.url.clone(), file), (release.checksums_url.clone(), checksums.into())]);
        release
    }

    fn put_program(&self, path: &str) -> PathBuf {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn each_program_is_downloaded_once_however_many_ask() {
    use Tool::*;
    let machine = Machine::new("linux");
    for tool in [Etcd, KubeApiServer, KubeControllerManager, Kubectl, Helm, Kustomize] {
        machine.publish(tool);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let path = machine.installer.provide(tool).unwrap();
                    assert_eq!(fs::read_to_string(&path).unwrap(), tool.name());
                    assert_eq!(machine.installer.find(tool), Some(path));
                });
            }
        });
    }
}

#[test]
fn a_download_with_the_wrong_checksum_is_not_installed() {
    let machine = Machine::new("linux");
    let release = machine.publish(Tool::KubeApiServer);
    machine.files.lock().insert(release.url, b"damaged".to_vec());
    assert!(matches!(machine.installer.provide(Tool::KubeApiServer), Err(Error::Checksum { .. })));
    assert_eq!(machine.installer.find(Tool::KubeApiServer), None);

    machine.publish(Tool::KubeApiServer);
    machine.installer.provide(Tool::KubeApiServer).unwrap();
}

#[test]
fn a_download_with_no_published_checksum_is_not_installed() {
    let machine = Machine::new("linux");
    let release = machine.publish(Tool::Etcd);
    machine.files.lock().insert(release.checksums_url.clone(), b"<html>sign in</html>".to_vec());
    let error = machine.installer.provide(Tool::Etcd).unwrap_err();
    assert!(matches!(error, Error::Download { url, .. } if url == release.checksums_url));
    assert_eq!(machine.installer.find(Tool::Etcd), None);
}

#[test]
fn a_system_with_no_release_is_told_what_to_install() {
    let message = Machine::new("macos").installer.provide(Tool::KubeApiServer).unwrap_err().to_string();
    for part in ["kube-apiserver was not found", "macos", "brew install etcd", KUBERNETES_VERSION, "KUBEBUILDER_ASSETS"]
    {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

#[test]
fn a_failed_or_unfinished_conda_installation_gives_way_to_the_release() {
    let machine = Machine::new("linux");
    machine.put_program("bin/micromamba");
    machine.put_program(&format!("cache/{}/bin/etcd", machine.installer.conda_environment(Tool::Etcd).0));
    machine.publish(Tool::Etcd);
    assert_eq!(fs::read_to_string(machine.installer.provide(Tool::Etcd).unwrap()).unwrap(), "etcd");
}

#[test]
fn assets_come_before_path_and_kubectl_must_be_beside_the_server() {
    let machine = Machine::new("linux");
    let kubectl = machine.put_program("bin/kubectl");
    assert_eq!(machine.installer.find(Tool::Kubectl), None);
    machine.put_program("bin/kube-apiserver");
    assert_eq!(machine.installer.find(Tool::Kubectl), Some(kubectl));
    let asset = machine.put_program("assets/kubectl");
    assert_eq!(machine.installer.find(Tool::Kubectl), Some(asset));
}

#[test]
fn conda_is_asked_for_etcd_only_where_it_has_one() {
    for (os, has_etcd) in [("linux", true), ("macos", false)] {
        let (_, packages) = Machine::new(os).installer.conda_environment(Tool::KubeApiServer);
        assert_eq!(packages.contains(&"etcd".to_owned()), has_etcd, "{os}");
    }
}
