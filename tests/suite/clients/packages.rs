//! Package managers, each with its index on one host and, where it can, its downloads on another.

use super::{assert_inspected, rig};
use crate::lab::Tools;

const INDEX: &str = "https://a.test:PORT";
const DOWNLOADS: &str = "https://b.test:PORT";

fn installs_a_wheel(flags: &str, install: &str) {
    let rig = rig();
    let index = rig.registry(INDEX, DOWNLOADS).publish_wheel("greet", "1.0");
    let script = format!("{install} -q --target lib --index-url {index} greet; python3 lib/greet.py");
    assert_eq!(rig.run(flags, &script).ok().out, "hello from greet\n");
    assert_inspected(&rig, "GET", "/files/simple/greet/");
    assert_inspected(&rig, "GET", "/files/wheels/greet-1.0-py3-none-any.whl");
}

#[test]
fn pip_installs() {
    // The machine's own config may name other indexes.
    installs_a_wheel("--env PIP_CONFIG_FILE=/dev/null", "/usr/bin/python3 -m pip install");
}

#[test]
fn uv_installs() {
    installs_a_wheel(&Tools::python().flags(), "uv --no-config pip install");
}

#[test]
fn uv_drops_spare_connections_and_is_not_said_to_reject_the_certificate() {
    let rig = rig();
    let registry = rig.registry(INDEX, DOWNLOADS);
    let names = ["one", "two", "three", "four", "five", "six"];
    let [index, ..] = names.map(|name| registry.publish_wheel(name, "1.0"));
    let script =
        format!("uv --no-config pip install -q --target lib --index-url {index} {}", names.join(" "));
    assert_eq!(rig.run(&Tools::python().flags(), &script).ok().err, "");
}

#[test]
fn npm_installs() {
    let rig = rig();
    let registry = rig.registry(INDEX, DOWNLOADS);
    let [index, _] = ["greet", "@lab/scoped"].map(|name| registry.publish_npm(name, "1.0.0"));
    let script = format!(
        "npm install --registry {index} greet @lab/scoped >&2; node -e \"require('greet'); require('@lab/scoped')\""
    );
    assert_eq!(rig.run("", &script).ok().out, "hello from greet\nhello from @lab/scoped\n");
    assert_inspected(&rig, "GET", "/files/npm/greet");
    assert_inspected(&rig, "GET", "/files/npm/@lab/scoped/-/scoped-1.0.0.tgz");
}

#[test]
fn cargo_fetches() {
    let rig = rig();
    let index = rig.registry(INDEX, DOWNLOADS).publish_crate("greet", "1.0.0");
    let flags = format!("{} --env CARGO_REGISTRIES_LAB_INDEX={index}", Tools::rust().flags());
    let script =
        "cargo new -q job; cd job; echo 'greet = { version = \"1\", registry = \"lab\" }' >>Cargo.toml
        cargo fetch; cat ~/.cargo/registry/src/*/greet-1.0.0/src/lib.rs";
    assert_eq!(rig.run(&flags, script).ok().out, "//! hello from greet\n");
    assert_inspected(&rig, "GET", "/files/cargo/gr/ee/greet");
    assert_inspected(&rig, "GET", "/files/crates/greet/1.0.0/download");
}

#[test]
fn apt_updates_and_downloads() {
    for origin in [INDEX, "http://a.test:PORT"] {
        let rig = rig();
        rig.registry(origin, origin).publish_deb("greet", "1.0");
        let script = "apt-get update --error-on=any >&2; apt-get download greet >&2
            dpkg -x greet_1.0_all.deb .; cat greet.txt
            apt-get install --download-only -o Debug::NoLocking=1 greet >&2
            cmp greet_1.0_all.deb .apt/archives/greet_1.0_all.deb";
        assert_eq!(rig.run_with_mount(("apt", "/etc/apt"), "", script).ok().out, "hello from greet\n");
        assert_inspected(&rig, "GET", "/files/apt/dists/lab/InRelease");
        assert_inspected(&rig, "GET", "/files/apt/pool/greet_1.0_all.deb");
    }
}
