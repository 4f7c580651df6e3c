//! Turns a context of a kubeconfig into a client's settings.
//!
//! kube's own loader applies `NO_PROXY` to a `proxy-url`, proxies loopback, and fails on an empty entry of `NO_PROXY`.

use kube::config::Kubeconfig;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    ConnectError,
    credentials::inline_or_file,
    proxy::{parse_proxy, proxy_from_environment},
};

/// The settings of the context `name`, with the meaning that kubectl gives them.
pub fn config_of_context(kubeconfig: &Kubeconfig, name: &str) -> Result<kube::Config, ConnectError> {
    let context = kubeconfig.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.as_ref());
    let context = context.ok_or(ConnectError::NoCluster)?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref()).ok_or(ConnectError::NoCluster)?;
    let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let text = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());

    let server = text(&cluster.server).ok_or(ConnectError::NoCluster)?;
    let server = if server.contains("://") { server } else { format!("https://{server}") };
    let mut config = kube::Config::new(server.parse::<http::Uri>().map_err(|_| ConnectError::ServerUrl)?);
    config.default_namespace = text(&context.namespace).unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = text(&cluster.tls_server_name);
    config.proxy_url = match text(&cluster.proxy_url) {
        Some(proxy) => Some(parse_proxy(&proxy)?),
        None => proxy_from_environment(&config.cluster_url)?,
    };

    let [inline, file] = [&cluster.certificate_authority_data, &cluster.certificate_authority].map(text);
    if let Some(pem) = inline_or_file(&inline.unwrap_or_default(), &file.unwrap_or_default(), "certificate-authority")?
    {
        let roots: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().map(|der| der.to_vec()).collect();
        config.root_cert = Some(Some(roots).filter(|roots| !roots.is_empty()).ok_or(ConnectError::Authority)?);
    }
    config.auth_info = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(cluster.try_into().map_err(|_| ConnectError::Authority)?);
    }
    Ok(config)
}
