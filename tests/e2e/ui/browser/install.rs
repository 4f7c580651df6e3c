//! Finds Chromium, or unpacks Debian's packages of it in the user's cache folder. That needs no root.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const NAMES: [&str; 5] = ["google-chrome", "chromium-headless-shell", "chromium", "chromium-browser", "chrome"];
const PACKAGES: [&str; 2] = ["chromium-headless-shell", "fonts-dejavu-core"];
const HELP: &str = "install Chromium or Chrome, and put it on PATH or name it in the variable CHROMIUM";

pub struct Chromium {
    program: PathBuf,
    /// The folder that the packages are unpacked in.
    root: Option<PathBuf>,
}

impl Chromium {
    /// A shell that runs `script` with the program as `$0`.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(&self.program);
        if let Some(root) = &self.root {
            let libraries = root.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
            let folders = [libraries.join("pulseaudio"), libraries, root.join("usr/lib/chromium")];
            command.env("LD_LIBRARY_PATH", env::join_paths(folders).expect("a cache folder without a colon"));
            command.env("FONTCONFIG_FILE", root.join("fonts.conf"));
        }
        command
    }
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

pub fn chromium() -> Chromium {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = |name| env::split_paths(&path).map(|folder| folder.join(name)).find(|program| program.is_file());
    if let Some(program) = env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| NAMES.into_iter().find_map(on_path)) {
        return Chromium { program, root: None };
    }
    let cache = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).expect("a home folder").join("fleetcast");
    fs::create_dir_all(&cache).expect("make the cache folder");
    let lock = fs::File::create(cache.join("chromium.lock")).expect("create a lock file");
    lock.lock().expect("lock the cache");
    let root = cache.join("chromium");
    if !root.exists() {
        // A test harness would capture `eprintln!`.
        let _ = writeln!(std::io::stderr(), "Installing {} in {}", PACKAGES[0], root.display());
        unpack(&cache, &root);
    }
    Chromium { program: root.join("usr/lib/chromium/chromium-headless-shell"), root: Some(root) }
}

/// apt downloads the packages and whatever else the system lacks for them. `root` appears only when it is complete.
fn unpack(cache: &Path, root: &Path) {
    let work = tempfile::tempdir_in(cache).expect("make a folder");
    let [lists, archives, unpacked] = ["lists", "archives", "unpacked"].map(|name| work.path().join(name));
    for folder in [&lists, &archives] {
        fs::create_dir_all(folder.join("partial")).expect("make a folder");
    }
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.args(["-q", "-oDebug::NoLocking=true", "-oAcquire::Retries=3"]);
        apt.arg(format!("-oDir::State::lists={}", lists.display()));
        apt.arg(format!("-oDir::Cache={}", work.path().display()));
        apt.arg(format!("-oDir::Cache::archives={}", archives.display()));
        apt
    };
    run(apt().arg("update"));
    run(apt().args(["install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"]).args(PACKAGES));
    for entry in fs::read_dir(&archives).expect("list the packages") {
        let package = entry.expect("a package").path();
        if package.extension().is_some_and(|extension| extension == "deb") {
            run(Command::new("dpkg-deb").arg("--extract").arg(&package).arg(&unpacked));
        }
    }
    let fonts = r#"<fontconfig><dir prefix="relative">usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir></fontconfig>"#;
    fs::write(unpacked.join("fonts.conf"), fonts).expect("write the list of fonts");
    fs::rename(unpacked, root).expect("move the packages into place");
}

fn run(command: &mut Command) {
    let output = command.stdin(Stdio::null()).output();
    assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{HELP}; {command:?} gave {output:?}");
}
