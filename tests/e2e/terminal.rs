//! Runs the shell blocks of the README and the guides, word for word.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use fleetcast_actors::sandbox::Tool;
use tempfile::TempDir;

use crate::cli_process::{BINARY, Ran, finish, isolated};

/// The `sh` blocks of a Markdown text. It must have exactly `N`, so that a test cannot miss a new block.
#[track_caller]
pub fn blocks<const N: usize>(text: &str) -> [String; N] {
    let starts = text.split("```sh\n").skip(1);
    let found: Vec<_> = starts.map(|rest| rest.split("```").next().expect("a block").to_owned()).collect();
    found.try_into().unwrap_or_else(|found| panic!("the test runs {N} blocks, but the page has these: {found:#?}"))
}

/// A shell in an empty folder, with the built `fleetcast` on its PATH. It remembers what was exported in it.
pub struct Terminal {
    folder: TempDir,
    programs: TempDir,
    exports: String,
}

impl Terminal {
    pub fn new() -> Self {
        let folder = || tempfile::tempdir().expect("make a folder");
        let terminal = Self { folder: folder(), programs: folder(), exports: String::new() };
        symlink(BINARY, terminal.programs.path().join("fleetcast")).expect("link fleetcast");
        terminal
    }

    /// Puts one of the sandbox's programs on the PATH.
    pub async fn install(&self, tool: Tool) {
        let program = tool.path().await.expect("find the program");
        let link = self.programs.path().join(program.file_name().expect("a file name"));
        symlink(program, link).expect("link the program");
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.exports.push_str(&format!("export {name}='{value}'\n"));
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the terminal's folder, and makes the folders above it.
    pub fn write(&self, name: &str, content: impl ToString) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a folder")).expect("make the folder");
        fs::write(path, content.to_string()).expect("write the file");
    }

    /// The shell for `script`, which stops at the first command that fails.
    pub fn command(&self, script: &str) -> Command {
        let mut command = isolated("bash");
        command.args(["-e", "-o", "pipefail", "-c", &format!("{}{script}", self.exports)]).current_dir(&self.folder);
        command.env("PATH", format!("{}:{}", self.programs.path().display(), env::var("PATH").unwrap_or_default()));
        command
    }

    pub async fn try_enter(&mut self, block: &str) -> Ran {
        let ran = finish(self.command(block), String::new()).await;
        self.exports.extend(block.split_inclusive('\n').filter(|line| line.starts_with("export ")));
        // The test runner shows this transcript if the test fails.
        println!("$ {}\n{}{}", block.trim_end(), ran.stdout, ran.stderr);
        ran
    }

    pub async fn enter(&mut self, block: &str) -> Ran {
        self.try_enter(block).await.succeeds()
    }
}
