//! An egressd that was installed outside the checkout does its main job.

use std::fs;
use std::process::Command;

use crate::lab::{Engine, IMAGE, Lab, Ran, Server};

#[test]
#[ignore = "tests/install builds what it needs, and runs it"]
fn each_installed_binary_serves_and_runs() {
    let folder = std::env::var("INSTALLED").expect("tests/install sets it");
    for way in ["crate", "git", "deb/usr"] {
        let (lab, binary) = (Lab::new(), format!("{folder}/{way}/bin/egressd"));
        let flags = lab.flags(&lab.allow("a.test", ""));
        let script = lab.at("curl -fsS https://a.test:PORT/$0; curl -sS https://c.test:PORT/refused");
        let try_both = |command: &mut Command, name| {
            let ran = Ran::of(command.args(["sh", "-c", &script, name])).fails(56, "403");
            assert_eq!(ran.out, "ok", "{way}: {ran:#?}");
        };

        try_both(lab.program(&binary).arg("run").args(flags.split(' ')).arg("--"), "bwrap");
        let engine = Engine::docker();
        let [enter, words @ ..] = engine.beside(&lab.path(""));
        fs::create_dir(lab.path("tmp")).unwrap();
        let mut beside = lab.program(&enter);
        beside.env("DOCKER_HOST", engine.url()).env("TMPDIR", lab.path("tmp")).args(words);
        try_both(beside.args([&binary, "run", "--image", IMAGE]).args(flags.split(' ')).arg("--"), "docker");

        let serve =
            format!("serve {flags} --listen 127.0.0.1:0 --dns-listen 127.0.0.1:0 --admin-listen 127.0.0.1:0");
        let _gateway = Server::start(&lab, lab.program(&binary).args(serve.split(' ')));
        let with_variables = r#"eval "$($0 env --state-dir state)"; exec "$@""#;
        try_both(lab.program("sh").args(["-c", with_variables, &binary]), "serve");
        assert_eq!(lab.origin.targets(), ["/bwrap", "/docker", "/serve"]);
    }
}
