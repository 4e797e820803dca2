//! A running `egressd serve`, and ways to talk to it.

use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Lab, PATIENCE, Ran, Reply, eventually, read_all, read_until};

pub struct Gateway<'a> {
    lab: &'a Lab,
    pub process: Child,
    pub proxy: SocketAddr,
    pub dns: SocketAddr,
    pub admin: SocketAddr,
}

impl<'a> Gateway<'a> {
    /// Listens on free ports, where `flags` do not choose.
    pub fn start(lab: &'a Lab, flags: &str) -> Self {
        Self::start_with(lab, flags, &[])
    }

    pub fn start_with(lab: &'a Lab, flags: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = lab.egressd(&format!("serve {flags}"));
        command.envs(variables.iter().copied());
        for flag in
            ["--listen", "--dns-listen", "--admin-listen"].into_iter().filter(|flag| !flags.contains(flag))
        {
            command.args([flag, "127.0.0.1:0"]);
        }
        Self::of(lab, &mut command)
    }

    /// Runs a `serve` that has its listeners named, and waits until it is ready.
    pub fn of(lab: &'a Lab, command: &mut Command) -> Self {
        let mut process = command.stderr(File::create(lab.path("serve.err")).unwrap()).spawn().unwrap();
        eventually(|| {
            assert!(process.try_wait().unwrap().is_none(), "{}", lab.read("serve.err"));
            lab.read("serve.err").contains("is ready")
        });
        let addresses: serde_json::Value = serde_json::from_str(&lab.read("state/serve.json")).unwrap();
        let [proxy, dns, admin] =
            ["proxy", "dns", "admin"].map(|name| addresses[name][0].as_str().unwrap().parse().unwrap());
        Self { lab, process, proxy, dns, admin }
    }

    /// `words` are a URL and curl's options, split at spaces.
    pub fn curl(&self, words: &str) -> Reply {
        let mut curl = self.lab.program("curl");
        curl.args(["-sSg", "-m20", "--path-as-is", "--cacert", "state/bundle.pem", "-D", "/dev/stderr"]);
        curl.args(["--proxy", &format!("http://{}", self.proxy)]).args(self.lab.at(words).split_whitespace());
        Reply::from_curl(Ran::of(&mut curl))
    }

    pub fn admin(&self, path: &str) -> Reply {
        self.curl(&format!("--noproxy * http://{}{path}", self.admin))
    }

    pub fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.proxy).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(self.lab.at(request).as_bytes()).unwrap();
        stream
    }

    /// Sends the bytes, half-closes, and returns all that comes back.
    pub fn raw(&self, request: &str) -> String {
        let mut stream = self.send(request);
        let _ = stream.shutdown(Shutdown::Write);
        read_all(&mut stream).0
    }

    pub fn ask(&self, request: &str) -> Reply {
        Reply::parse(&self.raw(request))
    }

    #[track_caller]
    pub fn tunnel(&self, target: &str) -> TcpStream {
        let mut stream = self.send(&format!("CONNECT {target} HTTP/1.1\r\n\r\n"));
        assert_eq!(read_until(&mut stream, "\r\n\r\n"), "HTTP/1.1 200 OK\r\n\r\n");
        stream
    }

    pub fn tls(&self, host: &str) -> StreamOwned<ClientConnection, TcpStream> {
        StreamOwned::new(self.tls_client(host), self.tunnel(&format!("{host}:PORT")))
    }

    pub fn tls_client(&self, server_name: &str) -> ClientConnection {
        ClientConnection::new(Arc::new(self.tls_config()), server_name.to_owned().try_into().unwrap())
            .unwrap()
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        let bundle = CertificateDer::pem_file_iter(self.lab.path("state/bundle.pem")).unwrap();
        roots.add_parsable_certificates(bundle.map(Result::unwrap));
        roots
    }

    pub fn tls_config(&self) -> ClientConfig {
        let builder =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots())
            .with_no_client_auth()
    }

    /// Replaces the allowlist, and waits until it is in force.
    pub fn reload(&self, allowlist: &str) {
        let reloads = || self.lab.read("serve.err").matches("reloaded").count();
        let before = reloads();
        self.lab.write("allow.toml", allowlist);
        super::signal(&self.process, Signal::HUP);
        eventually(|| reloads() > before);
    }

    pub fn stop(mut self) {
        super::signal(&self.process, Signal::TERM);
        assert_eq!(self.process.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Gateway<'_> {
    /// As by `kill -9`.
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
