//! `--chart` and `-k`, which run the user's own `helm` and `kustomize`.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fleetcast_actors::internal::minor_version;

use crate::cli::files::Rendered;
use crate::cli::output;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag} needs {programs} on the PATH")]
    NotInstalled { flag: &'static str, programs: &'static str },
    #[error("cannot run `{command}`")]
    Start {
        command: &'static str,
        #[source]
        source: io::Error,
    },
    #[error("`{command}` failed:\n{message}")]
    Failed { command: &'static str, message: String },
}

#[derive(clap::Args)]
pub struct RenderArgs {
    /// A Helm chart to render with your helm: a folder, an archive, REPO/NAME or an oci:// address
    #[arg(long, value_name = "CHART", group = "input", value_hint = clap::ValueHint::AnyPath)]
    chart: Option<OsString>,
    /// A values file for the chart, or - for standard input; may be repeated
    #[arg(long, value_name = "FILE", requires = "chart", value_hint = clap::ValueHint::FilePath)]
    chart_values: Vec<String>,
    /// The version of a chart from a repository [default: the latest]
    #[arg(long, value_name = "VERSION", requires = "chart")]
    chart_version: Option<String>,
    /// A folder with a kustomization, to build with your kustomize or kubectl
    #[arg(short, long, value_name = "DIR", group = "input", value_hint = clap::ValueHint::DirPath)]
    kustomize: Option<PathBuf>,
}

/// What a chart is rendered for.
pub struct ChartTarget<'a> {
    pub release: &'a str,
    pub namespace: String,
    /// Those of the members.
    pub kubernetes_versions: Vec<String>,
}

impl RenderArgs {
    pub fn has_chart(&self) -> bool {
        self.chart.is_some()
    }

    pub fn reads_standard_input(&self) -> bool {
        self.chart_values.iter().any(|file| matches!(file.as_str(), "-" | "/dev/stdin" | "/dev/fd/0"))
    }

    /// The chart with its CRDs and hooks. Its tests are left out, since they never run.
    pub fn helm(&self, target: &ChartTarget) -> Result<Option<Rendered>, Error> {
        const COMMAND: &str = "helm template";
        let Some(chart) = &self.chart else { return Ok(None) };
        let mut helm = Command::new("helm");
        if self.reads_standard_input() {
            helm.stdin(Stdio::inherit());
        }
        helm.args(["template", "--include-crds", "--skip-tests", "--namespace", &target.namespace]);
        // All members get the same manifests, so those must suit the oldest. A patch release must not change them.
        let oldest = target.kubernetes_versions.iter().filter_map(|version| minor_version(version)).min();
        helm.args(oldest.map(|minor| format!("--kube-version=1.{minor}.0")));
        // Helm reads this flag as a line of CSV.
        helm.args(self.chart_values.iter().map(|file| format!("--values=\"{}\"", file.replace('"', "\"\""))));
        helm.args(self.chart_version.iter().map(|version| format!("--version={version}")));
        helm.args(["--", target.release]).arg(chart);
        let text = run(COMMAND, &mut helm)?.ok_or(Error::NotInstalled { flag: "--chart", programs: "helm" })?;
        // Some releases of Helm first print what they have pulled from a registry.
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        let preamble: usize = lines.take_while(|line| !line.starts_with(b"---")).map(<[u8]>::len).sum();
        Ok(Some(Rendered { name: "<helm template>", text: text[preamble..].to_vec() }))
    }

    pub fn kustomize(&self) -> Result<Option<Rendered>, Error> {
        let Some(folder) = &self.kustomize else { return Ok(None) };
        let text = match run("kustomize build", Command::new("kustomize").args(["build", "--"]).arg(folder))? {
            None => run("kubectl kustomize", Command::new("kubectl").args(["kustomize", "--"]).arg(folder))?,
            text => text,
        };
        let text = text.ok_or(Error::NotInstalled { flag: "-k", programs: "kustomize or kubectl" })?;
        Ok(Some(Rendered { name: "<kustomize build>", text }))
    }
}

/// The program's standard output, or `None` if there is no such program.
fn run(command: &'static str, program: &mut Command) -> Result<Option<Vec<u8>>, Error> {
    let finished = match program.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        finished => finished.map_err(|source| Error::Start { command, source })?,
    };
    let message = String::from_utf8_lossy(&finished.stderr).trim().to_owned();
    if !finished.status.success() {
        return Err(Error::Failed { command, message });
    }
    message.lines().for_each(|line| output::hint(&format!("{command}: {line}")));
    Ok(Some(finished.stdout))
}
