//! What a config may ask for.

use std::fs::File;

use super::assert_edge;
use crate::lab::{Gateway, Lab};

#[test]
fn values_in_a_config() {
    let lab = Lab::new();
    let is_valid = |config: String| {
        lab.write("egressd.toml", config);
        lab.cli("check --config egressd.toml").code == 0
    };
    let canary = |size: usize| is_valid(format!("[secrets.a]\ncanary = '{}'", "x".repeat(size)));
    assert_edge(1024, canary);
    assert_edge(7, |size| !canary(size));
    assert_edge(16 << 20, |size| is_valid(format!("capture = {size}")));
    assert_edge((16 << 10) - 1, |size| !is_valid(format!("[audit]\nmax_size = {size}")));
    assert_edge(1000, |count| is_valid(format!("[alerts.repeated_blocks]\ncount = {count}")));
    assert_edge(128, |count| is_valid(format!("[alerts.dns_tunnel]\ncount = {count}")));
    assert_edge(64, |size| is_valid(format!("[mcp.{}]\ncommand = ['/bin/true']", "x".repeat(size))));
    assert_edge(500, |count| {
        let repositories = Vec::from_iter((0..count).map(|number| format!("acme/r{number}")));
        let app = "[credentials.a.source.github_app]\napp_id = '1'\nprivate_key = { env = 'KEY' }";
        is_valid(format!("{app}\nrepositories = {repositories:?}\npermissions = ['contents:read']"))
    });
    assert_edge(31, |size| {
        lab.write("identity.key", "k".repeat(size));
        lab.write("egressd.toml", "[identity]\nkey = 'identity.key'");
        lab.cli("token issue --profile default --config egressd.toml --state-dir state").code != 0
    });
}

#[test]
fn a_file_that_is_read() {
    let lab = Lab::new();
    assert_edge(256 << 20, |size| {
        // It takes no room on the disk, and since it begins with no UTF-8 it is not parsed.
        File::options()
            .write(true)
            .open(lab.write("big.toml", b"\xff\xff"))
            .unwrap()
            .set_len(size as u64)
            .unwrap();
        !lab.cli("check --allowlist big.toml").fails(1, "big.toml").err.contains("over 256 MiB")
    });
}

#[test]
fn what_a_credentials_command_prints() {
    assert_edge(64 << 10, |size| {
        let lab = Lab::new();
        lab.write("token", format!("made-up-secret{}", "\n".repeat(size - 14)));
        lab.write("egressd.toml", "[credentials.api]\nsource = { command = ['cat', 'token'] }");
        let flags = lab.flags(&lab.allow("a.test", "credential = 'api'"));
        let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
        let is_served = gateway.curl("https://a.test:PORT/").status == 200;
        assert_eq!(lab.origin.seen().len(), usize::from(is_served));
        is_served
    });
}
