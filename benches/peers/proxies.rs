//! The proxies under test: each on the first core, with an allowlist, a log in a file and no cache.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::Result;
use crate::load::Route;
use crate::origin::{self, Ports};

/// Some OpenSSL builds prefer P-384, which would slow Squid's handshakes threefold.
const OPENSSL_CONF: &str = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\nGroups = X25519:P-256\n";

pub const FIRST_PEER_PORT: u16 = 5000;

pub struct Proxy {
    pub name: &'static str,
    pub route: Route,
    /// From its start until it listened.
    pub start_up: Duration,
    process: Child,
    errors: PathBuf,
}

impl Proxy {
    /// `keys` are more of its entry's. It listens on `port` and the next two.
    pub async fn egressd(folder: &Path, ports: Ports, port: u16, keys: &str) -> Result<Self> {
        Self::egressd_with(folder, ports, port, keys, "").await
    }

    /// `tables` are more of its config.
    pub async fn egressd_with(
        folder: &Path,
        ports: Ports,
        port: u16,
        keys: &str,
        tables: &str,
    ) -> Result<Self> {
        Self::egressd_of(folder, ports, port, (keys, tables), 10).await
    }

    pub async fn egressd_of(
        folder: &Path,
        Ports { plain, tls, echo }: Ports,
        port: u16,
        (keys, tables): (&str, &str),
        hosts: usize,
    ) -> Result<Self> {
        let own = own_folder(folder, port)?;
        let entry = |n, keys: &str| {
            format!(
                "[[allow]]\nhost = '{}'\nreason = 'bench'\naddresses = ['127.0.0.1']\n{keys}\n",
                origin::host(n)
            )
        };
        let inspected: String =
            (0..hosts).map(|n| entry(n, &format!("ports = [{plain}, {tls}]\n{keys}"))).collect();
        let tunnelled = entry(0, &format!("ports = [{echo}]\nmode = 'tunnel'"));
        fs::write(own.join("allow.toml"), format!("owner = 'bench'\n{inspected}{tunnelled}"))?;
        let config = format!(
            "allowlist = 'allow.toml'\nstate_dir = 'state'\nupstream_ca = '../origin-ca.pem'\nresolver = '127.0.0.1:53'
            listen = '127.0.0.1:{port}'\ndns_listen = '127.0.0.1:{}'\nadmin_listen = '127.0.0.1:{}'
            [credentials.api]\nsource = {{ env = 'API_KEY' }}\n{tables}",
            port + 1,
            port + 2
        );
        fs::write(own.join("egressd.toml"), config)?;
        let mut command = on_first_core(&egressd_program(), &own);
        command.args(["serve", "--config", "egressd.toml"]).env("API_KEY", origin::SECRET);
        Self::start("egressd", port, command, &own.join("state/keys/ca.pem")).await
    }

    pub async fn squid(
        folder: &Path,
        Ports { plain, tls, echo }: Ports,
        port: u16,
        bumps: bool,
        hosts: usize,
    ) -> Result<Self> {
        let (folder, unpacked) = (&own_folder(folder, port)?, unpacked()?);
        fs::write(folder.join("hosts"), (0..hosts).map(|n| origin::host(n) + "\n").collect::<String>())?;
        let ca = origin::authority("Squid")?;
        fs::write(folder.join("squid-ca.pem"), ca.pem() + &ca.key().serialize_pem())?;
        fs::write(folder.join("openssl.cnf"), OPENSSL_CONF)?;
        let here = folder.display();
        let bump = format!(
            "ssl-bump tls-cert={here}/squid-ca.pem generate-host-certificates=on dynamic_cert_mem_cache_size=16MB"
        );
        let bump = if bumps { &bump } else { "" };
        let config = format!(
            "http_port 127.0.0.1:{port} {bump}
             sslcrtd_program {unpacked}/usr/lib/squid/security_file_certgen
             tls_outgoing_options cafile={here}/../origin-ca.pem
             acl hello at_step SslBump1
             ssl_bump peek hello
             ssl_bump bump all
             acl hosts dstdomain -n \"{here}/hosts\"
             acl ports port {plain} {tls} {echo}
             max_filedescriptors 16384
             http_access allow hosts ports
             http_access deny all
             cache deny all
             access_log stdio:{here}/access.log
             cache_log {here}/cache.log
             pid_filename none
             pinger_enable off
             shutdown_lifetime 0 seconds
             dns_nameservers 127.0.0.1
             visible_hostname bench
             mime_table {unpacked}/usr/share/squid/mime.conf
             icon_directory {unpacked}/usr/share/squid/icons
             error_directory {unpacked}/usr/share/squid-langpack/templates
             err_page_stylesheet /dev/null
             unlinkd_program {unpacked}/usr/lib/squid/unlinkd
             logfile_daemon {unpacked}/usr/lib/squid/log_file_daemon\n"
        );
        fs::write(folder.join("squid.conf"), config)?;
        let mut command = peer("usr/sbin/squid", folder)?;
        command.env("OPENSSL_CONF", folder.join("openssl.cnf"));
        command.args(["-N", "-n", &format!("bench{}x{port}", std::process::id()), "-f", "squid.conf"]);
        Self::start("Squid", port, command, &folder.join("squid-ca.pem")).await
    }

    /// Its process, and its helpers.
    fn family(&self) -> Result<Vec<u32>> {
        let is_kin = |id: &u32| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
            *id == self.process.id() || status.contains(&format!("PPid:\t{}\n", self.process.id()))
        };
        Ok(fs::read_dir("/proc")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(is_kin)
            .collect())
    }

    pub fn reload(&self) -> Result<()> {
        Ok(rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::HUP,
        )?)
    }

    pub fn has_said(&self, words: &str) -> bool {
        fs::read_to_string(&self.errors).is_ok_and(|text| text.contains(words))
    }

    pub fn logged_lines(&self) -> Result<u64> {
        let own = self.errors.with_file_name("");
        let segments = fs::read_dir(own.join("state/audit")).into_iter().flatten().flatten();
        let files = ["access.log", "queries", "errors"].map(|name| own.join(name));
        let texts = files.into_iter().chain(segments.map(|file| file.path())).flat_map(fs::read);
        Ok(texts.map(|text| memchr::memchr_iter(b'\n', &text).count()).sum::<usize>().try_into()?)
    }

    /// What is not a file's pages, which the kernel shares and can take back.
    pub fn private_mib(&self) -> Result<f64> {
        self.mebibytes("RssAnon:")
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.family()?.into_iter().map(Self::cpu_time_of).sum()
    }

    /// User and system time, of all its threads, and of those that have ended.
    #[allow(unsafe_code, reason = "rustix cannot read another process's clock")]
    fn cpu_time_of(id: u32) -> Result<Duration> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the local that it is given.
        let is_read = unsafe {
            libc::clock_getcpuclockid(id.try_into()?, &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        is_read.then_some(()).ok_or("the proxy has ended")?;
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    fn mebibytes(&self, name: &str) -> Result<f64> {
        let of = |id| {
            let status = fs::read_to_string(format!("/proc/{id}/status"))?;
            let kib = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
            Ok(kib.ok_or("the kernel does not say")?.parse::<f64>()? / 1024.0)
        };
        self.family()?.into_iter().map(of).sum()
    }

    /// A resolver listens on the port after `port`.
    pub async fn start(name: &'static str, port: u16, mut command: Command, ca: &Path) -> Result<Self> {
        let errors = command.get_current_dir().ok_or("it has no folder")?.join("errors");
        let (began, mut process) =
            (Instant::now(), command.stdout(Stdio::null()).stderr(fs::File::create(&errors)?).spawn()?);
        while began.elapsed().as_secs() < 60 && process.try_wait()?.is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
            if ca.exists()
                && [port, port + 1]
                    .iter()
                    .any(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_ok())
            {
                let start_up = began.elapsed();
                tokio::time::sleep(Duration::from_millis(500)).await;
                // Traffic Server resets its affinity.
                Command::new("taskset")
                    .args(["--all-tasks", "--pid", "1", &process.id().to_string()])
                    .output()?;
                let mut roots = RootCertStore::empty();
                roots.add(CertificateDer::from_pem_file(ca)?)?;
                let mut config = ClientConfig::builder_with_provider(Arc::new(
                    rustls::crypto::aws_lc_rs::default_provider(),
                ))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
                config.resumption = rustls::client::Resumption::disabled();
                let (config, mut hello) = (Arc::new(config), Vec::new());
                rustls::ClientConnection::new(config.clone(), origin::host(0).try_into()?)?
                    .write_tls(&mut hello)?;
                let route = Route {
                    port,
                    is_proxy: true,
                    tls: config.into(),
                    hello,
                    turn: 0.into(),
                    dials: 0.into(),
                    agents: 1.into(),
                    hosts: 1.into(),
                };
                return Ok(Self { name, route, start_up, process, errors });
            }
        }
        process.kill()?;
        process.wait()?;
        Err(format!("{name} did not start: {}", fs::read_to_string(errors)?).into())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::TERM,
        );
        let _ = self.process.wait();
    }
}

pub fn egressd_program() -> String {
    std::env::var("EGRESSD").unwrap_or(env!("CARGO_BIN_EXE_egressd").into())
}

pub fn unpacked() -> Result<String> {
    Ok(std::env::var("PEERS").map_err(|_| "start the benchmark with benches/run")?)
}

/// Empty, so the logs of the last proxy on this port are gone.
pub fn own_folder(folder: &Path, port: u16) -> Result<PathBuf> {
    let own = folder.join(port.to_string());
    let _ = fs::remove_dir_all(&own);
    fs::create_dir(&own)?;
    // Started by root, a peer becomes another user.
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
    if port >= FIRST_PEER_PORT {
        fs::set_permissions(&own, fs::Permissions::from_mode(0o777))?;
    }
    Ok(own)
}

pub fn peer(program: &str, folder: &Path) -> Result<Command> {
    let (root, arch) = (unpacked()?, std::env::consts::ARCH);
    let mut command = on_first_core(&format!("{root}/{program}"), folder);
    command.env(
        "LD_LIBRARY_PATH",
        format!("{root}/usr/lib/{arch}-linux-gnu:{root}/lib/{arch}-linux-gnu:{root}/usr/lib/trafficserver"),
    );
    Ok(command)
}

pub fn on_first_core(program: &str, folder: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0", program]).current_dir(folder);
    command
}
