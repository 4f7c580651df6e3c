//! Checks a kubeconfig from a Secret, which is a tenant's input. An unchecked kubeconfig could run a program in the
//! manager, or send out the manager's files.

use kube::config::{Cluster, Context, Kubeconfig};
use serde_json::Value;

use super::{ConnectError, config_of_context};
use crate::object::text::clip_to;

const MAX_BYTES: usize = 256 << 10;
/// The most of a forbidden field's name that an error shows.
const MAX_FIELD_NAME_BYTES: usize = 40;
const CLUSTER_FIELDS: [&str; 5] =
    ["server", "certificate-authority-data", "tls-server-name", "disable-compression", "extensions"];
const USER_FIELDS: [&str; 4] = ["token", "client-certificate-data", "client-key-data", "extensions"];

/// What the operator of the manager allows beyond inline credentials.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowances {
    pub exec: bool,
    pub proxy: bool,
    pub insecure: bool,
}

/// No variant quotes the file, which holds credentials.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum KubeconfigError {
    #[error("it is larger than the limit of {} KiB", MAX_BYTES >> 10)]
    TooLarge,
    #[error("it is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8")]
    Encoding,
    #[error("it is not a kubeconfig in YAML or JSON; check that it was not base64-encoded twice")]
    Syntax,
    #[error("it has no usable current-context; export it with `kubectl config view --minify --flatten`")]
    NoContext,
    #[error("its server must be an https:// URL with no user name in it")]
    Server,
    #[error("it uses `{field}`, which needs the manager's flag {flag}")]
    NeedsFlag { field: &'static str, flag: &'static str },
    #[error(
        "it uses `{0}`, and only an inline CA, token, client certificate and key are allowed; try `kubectl config view --minify --flatten`"
    )]
    Forbidden(String),
    #[error(transparent)]
    Contents(ConnectError),
}

pub(crate) fn read_kubeconfig(file: &[u8], allowed: Allowances) -> Result<kube::Config, KubeconfigError> {
    if file.len() > MAX_BYTES {
        return Err(KubeconfigError::TooLarge);
    }
    // PowerShell's `>` saves UTF-16, and Notepad adds a byte order mark to UTF-8. The mark selects the encoding.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
    if is_malformed || text.contains('\0') {
        return Err(KubeconfigError::Encoding);
    }
    let mut kubeconfig = Kubeconfig::from_yaml(&text).map_err(|_| KubeconfigError::Syntax)?;
    let current = kubeconfig.current_context.take().filter(|name| !name.is_empty());
    let has_one_context = kubeconfig.contexts.len() == 1;
    kubeconfig.contexts.retain(|context| current.as_ref().map_or(has_one_context, |current| context.name == *current));
    kubeconfig.contexts.truncate(1);
    let named = kubeconfig.contexts.first().ok_or(KubeconfigError::NoContext)?;
    let Context { cluster, user, .. } = named.context.clone().ok_or(KubeconfigError::NoContext)?;
    let name = named.name.clone();

    // Remove the other clusters and users, so that only entries that are checked below can be loaded.
    kubeconfig.clusters.retain(|named| named.name == cluster);
    kubeconfig.auth_infos.retain(|named| Some(&named.name) == user.as_ref());
    if kubeconfig.clusters.is_empty() {
        return Err(KubeconfigError::NoContext);
    }
    for cluster in kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref()) {
        check_cluster(cluster, allowed)?;
    }
    for user in kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()) {
        let exec = OptInField { name: "exec", flag: "--allow-exec-plugins", is_allowed: allowed.exec };
        check_fields(serde_json::to_value(user), &USER_FIELDS, &[exec])?;
    }
    config_of_context(&kubeconfig, &name).map_err(KubeconfigError::Contents)
}

fn check_cluster(cluster: &Cluster, allowed: Allowances) -> Result<(), KubeconfigError> {
    let server: http::Uri =
        cluster.server.as_deref().and_then(|url| url.parse().ok()).ok_or(KubeconfigError::Server)?;
    if server.scheme_str() != Some("https") || server.authority().is_none_or(|host| host.as_str().contains('@')) {
        return Err(KubeconfigError::Server);
    }
    let opt_in = [
        OptInField { name: "proxy-url", flag: "--allow-proxy", is_allowed: allowed.proxy },
        OptInField { name: "insecure-skip-tls-verify", flag: "--allow-insecure-tls", is_allowed: allowed.insecure },
    ];
    check_fields(serde_json::to_value(cluster), &CLUSTER_FIELDS, &opt_in)
}

/// A field that is allowed only if the manager runs with `flag`.
struct OptInField {
    name: &'static str,
    flag: &'static str,
    is_allowed: bool,
}

fn check_fields(
    fields: serde_json::Result<Value>,
    always_allowed: &[&str],
    opt_in: &[OptInField],
) -> Result<(), KubeconfigError> {
    let fields = fields.map_err(|_| KubeconfigError::Syntax)?;
    for (name, value) in fields.as_object().into_iter().flatten() {
        let is_unset = value.is_null() || *value == false || value.as_object().is_some_and(serde_json::Map::is_empty);
        if is_unset || always_allowed.contains(&name.as_str()) {
            continue;
        }
        match opt_in.iter().find(|field| field.name == name) {
            Some(field) if field.is_allowed => {}
            Some(field) => return Err(KubeconfigError::NeedsFlag { field: field.name, flag: field.flag }),
            None => return Err(KubeconfigError::Forbidden(clip_to(name.clone(), MAX_FIELD_NAME_BYTES))),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(cluster: &str, user: &str) -> String {
        format!(
            "clusters:\n- name: c\n  cluster: {{{cluster}}}\nusers:\n- name: u\n  user: {{{user}}}\n\
             - name: other\n  user: {{tokenFile: /etc/passwd}}\ncontexts:\n- name: x\n  context: {{cluster: c, user: u}}\n"
        )
    }

    const SERVER: &str = "server: 'https://127.0.0.1:1'";

    #[test]
    fn only_inline_credentials_pass_without_a_flag() {
        let forbidden = |field: &str| KubeconfigError::Forbidden(field.into());
        let needs = |field, flag| KubeconfigError::NeedsFlag { field, flag };
        let cases = [
            ("", "tokenFile: /token", forbidden("tokenFile")),
            ("", "client-key: /key", forbidden("client-key")),
            ("", "client-certificate: /cert", forbidden("client-certificate")),
            ("", "username: a", forbidden("username")),
            ("", "as: admin", forbidden("as")),
            ("", "auth-provider: {name: gcp}", forbidden("auth-provider")),
            (", certificate-authority: /ca", "", forbidden("certificate-authority")),
            ("", "exec: {command: 'true'}", needs("exec", "--allow-exec-plugins")),
            (", proxy-url: 'http://127.0.0.1:1'", "", needs("proxy-url", "--allow-proxy")),
            (", insecure-skip-tls-verify: true", "", needs("insecure-skip-tls-verify", "--allow-insecure-tls")),
        ];
        for (cluster, user, expected) in cases {
            let file = file(&format!("{SERVER}{cluster}"), user);
            let with_flags = read_kubeconfig(file.as_bytes(), Allowances { exec: true, proxy: true, insecure: true });
            assert_eq!(with_flags.is_ok(), matches!(expected, KubeconfigError::NeedsFlag { .. }), "{file}");
            assert_eq!(read_kubeconfig(file.as_bytes(), Allowances::default()).err(), Some(expected));
        }
    }

    #[test]
    fn a_server_must_be_https_without_a_login() {
        for server in ["http://127.0.0.1:1", "https://me:secret@127.0.0.1:1", "nonsense url"] {
            let file = file(&format!("server: '{server}'"), "token: t");
            assert_eq!(read_kubeconfig(file.as_bytes(), Allowances::default()).err(), Some(KubeconfigError::Server));
        }
    }

    #[test]
    fn another_encoding_is_named_as_the_cause() {
        let text = file(SERVER, "token: t");
        let utf16_without_mark: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1 = [b"# \xe9\n", text.as_bytes()].concat();
        for bytes in [utf16_without_mark, latin1] {
            assert_eq!(read_kubeconfig(&bytes, Allowances::default()).err(), Some(KubeconfigError::Encoding));
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let text = format!("\u{feff}{}", file(SERVER, "token: t").replace('\n', "\r\n"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let config = read_kubeconfig(bytes, Allowances::default()).unwrap();
            assert_eq!(config.cluster_url.port_u16(), Some(1));
            assert!(config.auth_info.token.is_some());
        }
    }
}
