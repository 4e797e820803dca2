//! A real server program as an origin.

use std::fs::File;
use std::process::{Child, Command};

use rustix::process::Signal;

use super::{Lab, eventually, signal};

pub struct Server<'a> {
    lab: &'a Lab,
    process: Child,
}

impl<'a> Server<'a> {
    /// Where it is to listen, on the port of the lab's origin, which no other test can have.
    /// No client binds to it, which could take the port.
    pub const ADDRESS: &'static str = "127.0.0.102";

    /// It becomes `b.test`. Returns once it has printed "ready".
    pub fn start(lab: &'a Lab, command: &mut Command) -> Self {
        Self::start_until(lab, command, "ready")
    }

    pub fn start_until(lab: &'a Lab, command: &mut Command, words: &str) -> Self {
        lab.names.set("b.test", Self::ADDRESS);
        let log = File::create(lab.path("server.log")).unwrap();
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut server = Self { lab, process };
        eventually(|| {
            assert!(server.process.try_wait().unwrap().is_none(), "{}", server.log());
            server.log().contains(words)
        });
        server
    }

    pub fn log(&self) -> String {
        self.lab.read("server.log")
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            signal(&self.process, Signal::TERM);
            let _ = self.process.wait();
        }
    }
}
