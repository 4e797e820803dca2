//! A machine to deploy on: a container engine in a network namespace with no way out, and a copy of the checkout.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;

use super::{PROGRAMS, ROOT, commands_under};
use crate::lab::{BINARY, Engine, IMAGE, Lab, Ran};

/// Allows the container that `start_origin` makes.
pub const ALLOWLIST: &str =
    "[[allow]]\nhost = 'a.test'\nowner = 'lab'\nreason = 'test'\naddresses = ['10.0.0.0/8']\n";

pub struct Host {
    engine: Engine,
    /// The engine's /proc, which has its containers' processes.
    processes: String,
    lab: Lab,
}

impl Host {
    /// Runs the test inside the namespace, where every port and address is free.
    pub fn with(test: impl FnOnce(&Self) + Send) {
        let engine = Engine::start("docker");
        let socket = UnixStream::connect(engine.socket()).unwrap();
        let daemon = rustix::net::sockopt::socket_peercred(socket).unwrap().pid.as_raw_nonzero();
        in_network_of(&format!("/proc/{daemon}"), || {
            let host = Self { engine, processes: format!("/proc/{daemon}/root/proc"), lab: Lab::new() };
            host.sh(&format!(
                "mkdir -p ~/.docker/cli-plugins target/release
                ln -s {PROGRAMS}/docker-compose ~/.docker/cli-plugins
                strip -o target/release/egressd {BINARY}
                cd {ROOT}; cp -r --parents CHANGELOG.md LICENSE README.md allowlists certs/README.md deploy docs $OLDPWD"
            ))
            .ok();
            test(&host);
        });
    }

    pub fn sh(&self, script: &str) -> Ran {
        let script = format!("sudo() {{ \"$@\"; }}; PATH={PROGRAMS}:$PATH:/usr/sbin\n{script}");
        Ran::of(self.program("sh").env("DOCKER_HOST", self.engine.url()).args(["-ec", &script]))
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn inspect(&self, name: &str) -> Value {
        serde_json::from_str::<Value>(&self.engine.cli(&format!("inspect {name}")).ok().out).unwrap()[0]
            .take()
    }

    pub fn address_of(&self, container: &str, network: &str) -> String {
        self.inspect(container)["NetworkSettings"]["Networks"][network]["IPAddress"].as_str().unwrap().into()
    }

    /// It trusts the lab's origin.
    pub fn build_image(&self) {
        self.sh(&format!("export ROOTS=origin-ca.pem\n{}", commands_under("The image"))).ok();
    }

    /// Starts the container `a.test`, whose port 443 is the lab's origin.
    pub fn start_origin(&self, network: &str) {
        self.engine.cli(&format!("run -d --name a.test --network {network} {IMAGE} sleep 600")).ok();
        let process = format!("{}/{}", self.processes, self.inspect("a.test")["State"]["Pid"]);
        self.lead_to_origin(in_network_of(&process, || TcpListener::bind("0.0.0.0:443").unwrap()));
    }

    /// On all of this host's addresses, port 443 becomes the lab's origin and port 53 its resolver.
    pub fn start_services(&self) {
        self.lead_to_origin(TcpListener::bind("0.0.0.0:443").unwrap());
        let [front, back] = ["0.0.0.0:53", "127.0.0.1:0"].map(|address| UdpSocket::bind(address).unwrap());
        back.connect(self.names.address).unwrap();
        std::thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Ok((size, client)) = front.recv_from(&mut packet) {
                back.send(&packet[..size]).unwrap();
                let size = back.recv(&mut packet).unwrap();
                let _ = front.send_to(&packet[..size], client);
            }
        });
    }

    fn lead_to_origin(&self, listener: TcpListener) {
        let port = self.origin.port;
        listener.set_nonblocking(true).unwrap();
        self.origin.runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((mut client, _)) = listener.accept().await {
                let mut origin = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut origin).await });
            }
        });
    }
}

impl Deref for Host {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// On a thread of its own, whose threads and processes are in that namespace too.
fn in_network_of<T: Send>(process: &str, work: impl FnOnce() -> T + Send) -> T {
    let namespace = File::open(format!("{process}/ns/net")).unwrap();
    let inside = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
