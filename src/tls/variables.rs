//! What makes ordinary clients use the gateway and trust its CA.

use std::net::SocketAddr;
use std::path::Path;

/// Tools differ on which case they read.
const PROXY: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
/// No more than this: `[::1]` or an IPv6 range crashes httpx.
const DIRECT: &str = "localhost,127.0.0.1,::1";
const BUNDLE: [&str; 10] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CODEX_CA_CERTIFICATE",
];

pub fn client_variables(proxy: SocketAddr, bundle: &Path) -> impl Iterator<Item = (&'static str, String)> {
    let proxy = PROXY.map(|name| (name, format!("http://{proxy}")));
    let others = [("NO_PROXY", DIRECT), ("no_proxy", DIRECT), ("NODE_USE_ENV_PROXY", "1")];
    let bundle = BUNDLE.map(|name| (name, bundle.display().to_string()));
    proxy.into_iter().chain(others.map(|(name, value)| (name, value.into()))).chain(bundle)
}
