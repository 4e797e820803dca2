//! A disk that fills up, with the state folder and the gateway's own messages on it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use hickory_resolver::proto::op::ResponseCode;
use serde_json::json;

use super::agent::{Agent, Way};
use super::gauge::Gauge;
use super::{serve, size};
use crate::lab::{Gateway, Lab, eventually, read_until};

/// A small tmpfs in a mount namespace that ends with its one process.
struct Disk(Child);

impl Disk {
    /// Each name in the lab's folder becomes a link to the same name on it.
    fn mount(lab: &Lab, names: &[&str]) -> Self {
        let script =
            "mkdir disk && mount -t tmpfs -o size=16m none disk && mkdir disk/state && echo && exec cat";
        let mut command = lab.program("unshare");
        command.args(["-rm", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        read_until(holder.stdout.as_mut().unwrap(), "\n");
        let disk = Self(holder);
        names.iter().for_each(|name| symlink(disk.path(name), lab.path(name)).unwrap());
        disk
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/{}/cwd/disk/{name}", self.0.id())
    }

    /// Also the rest of that file's last page.
    fn fill(&self, name: &str) {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        let error = io::copy(&mut io::repeat(b'\n').take(32 << 20), &mut file).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

#[test]
fn nothing_leaves_unlogged_and_it_goes_on_once_there_is_room() {
    let lab = Lab::new();
    let disk = Disk::mount(&lab, &["state", "serve.err"]);
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let gauge = Gauge::new(&gateway, &agent);
    // Past the end of the file, the gateway's next words need a page that is not to be had.
    let words = File::options().write(true).open(disk.path("serve.err")).unwrap();
    words.set_len(0).unwrap();
    disk.fill("ballast");
    eventually(|| agent.visit(Way::Plain, "filling", 50, || ()).is_err());

    let (seen, asked, refusals) = (lab.origin.seen().len(), lab.names.asked().len(), size(300, 50_000));
    for way in [Way::Plain, Way::Inspected, Way::Http2, Way::Tunnel, Way::Tcp] {
        assert!(agent.visit(way, "full", 1, || ()).is_err());
    }
    assert_eq!(agent.look_up("full.raw.test").unwrap(), ResponseCode::ServFail);
    gateway.curl("http://a.test:PORT/").is(503, "audit_unavailable");
    // From many addresses, since those of one would be folded into a few events.
    for batch in 0..refusals / 100 {
        let mut refused = agent.clone();
        refused.address = [127, 1, (batch >> 8) as u8, batch as u8].into();
        refused.visit(Way::Refused, "full", 100, || ()).unwrap();
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| gateway.admin(path).status), [200, 503]);
    assert_eq!((lab.origin.seen().len(), lab.names.asked().len()), (seen, asked));

    fs::remove_file(disk.path("ballast")).unwrap();
    let freed = Instant::now();
    eventually(|| gateway.admin("/readyz").status == 200);
    let waited = freed.elapsed();
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(32.0);
    // Until the count of lost events has been noted.
    std::thread::sleep(Duration::from_secs(1));
    gateway.stop();

    lab.cli("log verify --state-dir state --sealed").ok();
    let logged = lab.events(json!({"event": "request", "verdict": "allow", "host": "a.test"}));
    let filling = |path: &str| path.starts_with("/filling");
    let logged = logged.iter().filter(|event| filling(event["path"].as_str().unwrap())).count();
    assert!(logged >= lab.origin.targets().iter().filter(|path| filling(path)).count());
    let denials = lab.events(json!({"event": "request", "host": "b.test"}));
    let kept = denials.iter().filter(|event| event["path"].as_str().unwrap().starts_with("/full")).count();
    let notes = lab.events(json!({"event": "admin"}));
    let losses = notes.iter().filter_map(|note| note["detail"].as_str()?.split_once(" events were lost"));
    let lost: usize = losses.map(|(count, _)| count.parse::<usize>().unwrap()).sum();
    assert!(kept + lost >= refusals, "{kept} were kept and {lost} counted");
    assert_eq!(lost > 0, size(false, true));
    println!(
        "a full disk: {kept} of {refusals} refusals kept, ready {waited:.1?} after there was room; {memory}"
    );
}

#[test]
fn a_body_that_waits_leaves_room_for_the_log() {
    let lab = Lab::new();
    let _disk = Disk::mount(&lab, &["state"]);
    let gateway = serve(&lab, &lab.allow("held.test", "on_secret = 'review'"));
    let post = |mebibytes: usize| {
        lab.write("body", "lorem, ipsum, a.".repeat(mebibytes << 16));
        gateway.curl("http://held.test:PORT/ --data-binary @body")
    };
    assert!(post(15).is(503, "audit_unavailable").body.contains("nearly full"));
    lab.assert_nothing_left();
    post(11).ok();
}

#[test]
fn a_block_a_start_and_retention_work_on_a_full_disk() {
    let lab = Lab::new();
    let disk = Disk::mount(&lab, &["state"]);
    let flags = lab.flags(&lab.allow("a.test", ""));
    let gateway = Gateway::start(&lab, &flags);
    gateway.raw(&"GET http://a.test:PORT/oldest HTTP/1.1\r\n\r\n".repeat(200));
    eventually(|| fs::metadata(disk.path("state/audit/reserve")).is_ok_and(|file| file.len() > 0));
    disk.fill("ballast");
    eventually(|| gateway.curl("http://a.test:PORT/").status == 503);

    lab.cli("agents block 127.0.0.2 --state-dir state").ok();
    gateway.curl("--interface 127.0.0.2 http://a.test:PORT/").refused("agent_blocked");
    drop(gateway);
    disk.fill("ballast");
    drop(Gateway::start(&lab, &flags));

    disk.fill("ballast");
    lab.write("egressd.toml", "[audit]\nmax_size = '64KiB'");
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
    eventually(|| lab.events(json!({"path": "/oldest"})).is_empty());
    eventually(|| gateway.curl("http://a.test:PORT/").status == 200);
    gateway.stop();
    lab.cli("log verify --state-dir state").ok();
}
