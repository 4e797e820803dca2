//! The peers other than Squid, each with an allowlist and a log in a file.

use std::fs;
use std::path::Path;

use crate::Result;
use crate::origin::{Ports, host};
use crate::proxies::{Proxy, own_folder, peer};

pub async fn traffic_server(folder: &Path, Ports { plain, echo, .. }: Ports, port: u16) -> Result<Proxy> {
    let own = own_folder(folder, port)?;
    let records = format!(
        "http.server_ports STRING {port}\nhttp.connect_ports STRING {echo}\nhttp.cache.http INT 0
exec_thread.autoconfig INT 0\nexec_thread.limit INT 1\naccept_threads INT 0\nadmin.user_id STRING #-1
dns.nameservers STRING 127.0.0.1\ndns.resolv_conf STRING NULL\nurl_remap.remap_required INT 1
reverse_proxy.enabled INT 0\ncrash_log_helper STRING NULL\nlog.logging_enabled INT 3
body_factory.template_sets_dir STRING {}/etc/trafficserver/body_factory",
        crate::proxies::unpacked()?
    );
    let places = [
        "prefix",
        "exec_prefix",
        "bindir",
        "sbindir",
        "sysconfdir",
        "datadir",
        "includedir",
        "libdir",
        "libexecdir",
        "localstatedir",
        "runtimedir",
        "logdir",
        "cachedir",
    ];
    let map = |scheme, port| format!("map {scheme}://{0}:{port}/ {scheme}://{0}:{port}/\n", host(0));
    let records: String = records.lines().map(|line| format!("CONFIG proxy.config.{line}\n")).collect();
    let format = "%<cqtq> %<ttms> %<chi> %<pssc> %<psql> %<cqhm> %<cquc>";
    let logs = "[{filename: access, format: s, mode: ascii}]";
    let clients = "[{apply: in, ip_addrs: 127.0.0.1, action: allow, methods: ALL}]";
    for (name, text) in [
        ("runroot.yaml", places.map(|place| format!("{place}: {}\n", own.display())).concat()),
        ("records.config", records),
        ("remap.config", map("http", plain) + &map("https", echo) + &map("http", echo)),
        ("ip_allow.yaml", format!("ip_allow: {clients}")),
        ("logging.yaml", format!("logging: {{formats: [{{name: s, format: '{format}'}}], logs: {logs}}}")),
        ("storage.config", String::new()),
    ] {
        fs::write(own.join(name), text)?;
    }
    let mut command = peer("usr/bin/traffic_server", &own)?;
    command.env("TS_RUNROOT", &own);
    Proxy::start("Traffic Server", port, command, &folder.join("origin-ca.pem")).await
}

pub async fn haproxy(folder: &Path, origin: u16, port: u16, splices: bool) -> Result<Proxy> {
    let options = if splices { "option splice-request\noption splice-response\n" } else { "" };
    let config = format!(
        "global\nnbthread 1\nmaxconn 1000\ntune.pipesize 524288\nlog stderr local0\nlisten relay\nbind 127.0.0.1:{port}\nlog global
{options}timeout connect 5s\ntimeout client 1m\ntimeout server 1m
server origin 127.0.0.1:{origin}\n"
    );
    let mut relay = start(folder, port, "HAProxy", &["-db", "-f", "config"], config).await?;
    relay.route.is_proxy = false;
    Ok(relay)
}

pub async fn dnsmasq(folder: &Path, port: u16) -> Result<Proxy> {
    let config = format!(
        "port={}\nlisten-address=127.0.0.1\nbind-interfaces\nno-resolv\nno-hosts\npid-file=
server=/bench.test/127.0.0.1\nlog-queries\nlog-facility={}/{port}/queries\n",
        port + 1,
        folder.display()
    );
    start(folder, port, "dnsmasq", &["--keep-in-foreground", "--conf-file=config"], config).await
}

pub async fn unbound(folder: &Path, port: u16) -> Result<Proxy> {
    let config = format!(
        "server:\ninterface: 127.0.0.1@{}\nusername: ''\nchroot: ''\ndirectory: ''\npidfile: ''
use-syslog: no\nlog-queries: yes\nmodule-config: iterator\ndo-not-query-localhost: no\nlocal-zone: . refuse
local-zone: bench.test. transparent\nforward-zone:\nname: .\nforward-addr: 127.0.0.1\n",
        port + 1
    );
    start(folder, port, "unbound", &["-d", "-c", "config"], config).await
}

async fn start(
    folder: &Path,
    port: u16,
    name: &'static str,
    flags: &[&str],
    config: String,
) -> Result<Proxy> {
    let own = own_folder(folder, port)?;
    fs::write(own.join("config"), config)?;
    let mut command = peer(&format!("usr/sbin/{}", name.to_lowercase()), &own)?;
    command.args(flags);
    Proxy::start(name, port, command, &folder.join("origin-ca.pem")).await
}
