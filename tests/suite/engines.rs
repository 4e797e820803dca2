//! What only container engines have: images, other runtimes, remote engines and their networks.

use std::io;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::thread;

use serde_json::json;

use crate::lab::{BINARY, Engine, IMAGE, Ran, Rig, Runtime, eventually};

const CLOSED: &str = "--internal --opt com.docker.network.bridge.inhibit_ipv4=true";

fn run_in(rig: &mut Rig, image: &'static str, words: &str) -> Ran {
    rig.image = image;
    Ran::of(rig.launcher().args(["--state-dir", "state"]).args(words.split_whitespace()))
}

/// The engine behind a TCP port, as a remote one would be.
fn over_tcp(engine: &'static Engine) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = UnixStream::connect(engine.socket()).unwrap();
            let (from_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            client.set_nodelay(true).unwrap();
            thread::spawn(move || (copy(&from_client, &to_server), to_server.shutdown(Shutdown::Write)));
            thread::spawn(move || (copy(&server, &client), client.shutdown(Shutdown::Write)));
        }
    });
    url
}

/// `io::copy` would splice, which can hold back the last bytes.
fn copy(mut from: impl io::Read, mut to: impl io::Write) {
    let mut buffer = vec![0; 64 << 10];
    while from.read(&mut buffer).is_ok_and(|size| size > 0 && to.write_all(&buffer[..size]).is_ok()) {}
}

#[test]
fn an_image_with_musl_or_with_one_file_runs_unchanged() {
    let musl = "mkdir lib; cp -L /lib/ld-musl-* lib; musl-gcc -o resolve -x c - <<'END'
        #include <netdb.h>
        int main(void) { return gethostbyname(\"a.test\") && !gethostbyname(\"b.test\") ? 42 : 1; }\nEND\n:";
    for runtime in [Runtime::Docker, Runtime::Podman, Runtime::Gvisor] {
        let mut rig = Rig::new(runtime);
        if runtime != Runtime::Gvisor {
            rig.engine().unwrap().import("localhost/musl", musl, &[]);
            rig.engine().unwrap().import("localhost/bare", "cp /bin/busybox echo", &[]);
        }
        run_in(&mut rig, "localhost/musl", "--allow a.test /resolve")
            .fails(42, "b.test is not on the allowlist");
        assert_eq!(run_in(&mut rig, "localhost/bare", "/echo alone").ok().out, "alone\n");
    }
}

#[test]
fn an_image_keeps_its_command_and_variables_but_not_its_user_or_writable_volumes() {
    let script = "mkdir -m 777 data; echo shipped >data/file
        echo 'id -un; pwd; cat file; echo $1 $COLOUR $https_proxy; touch new 2>/dev/null || echo read-only' >start";
    let changes = [
        r#"ENTRYPOINT ["sh", "/start"]"#,
        r#"CMD ["usual"]"#,
        "ENV COLOUR=red",
        "ENV https_proxy=http://elsewhere",
        "USER 0",
        "WORKDIR /data",
        "VOLUME /data",
    ];
    for runtime in [Runtime::Docker, Runtime::Podman] {
        let mut rig = Rig::new(runtime);
        rig.engine().unwrap().import_with_tools("localhost/app", script, &changes);
        let ran = run_in(&mut rig, "localhost/app", "").ok();
        assert_eq!(ran.out, "agent\n/data\nshipped\nusual red http://127.31.28.1:3128\nread-only\n");
        let digest = rig.engine().unwrap().cli("inspect --format {{.Id}} localhost/app").out;
        assert_eq!(
            json!([rig.record()["image_digest"], rig.record()["command"]]),
            json!([digest.trim(), ["sh", "/start", "usual"]])
        );
        assert!(!rig.has_leftovers());
        assert_eq!(run_in(&mut rig, "localhost/app", "pwd").ok().out, "/scratch\n");
    }
}

#[test]
fn a_missing_image_engine_or_runtime_exits_125_and_leaves_nothing() {
    let mut rig = Rig::new(Runtime::Docker);
    run_in(&mut rig, "no-such-image", "--out out true").fails(125, "no image no-such-image");
    assert!(!rig.has_leftovers() && !rig.path("out").exists());
    for (words, host, cause) in [
        ("--runtime kata", Engine::docker().url(), "kata"),
        ("", "unix:///no/such.sock".into(), "/no/such.sock"),
        ("", "ssh://builder".into(), "ssh -L"),
        ("--runtime podman", String::new(), "Podman is not installed"),
    ] {
        let mut command = rig.egressd(&format!("run --state-dir state --image {IMAGE} {words} true"));
        command.env("DOCKER_HOST", host).env("TMPDIR", rig.path("tmp")).env("PATH", "/nowhere");
        Ran::of(&mut command).fails(125, cause);
        assert!(rig.record()["outcome"] == "start_failed" && !rig.has_leftovers());
    }
}

#[test]
fn another_oci_runtime_is_passed_through() {
    let rig = Rig::new(Runtime::Docker);
    let mut command =
        rig.egressd(&format!("run --runtime other --image {IMAGE} {}", rig.flags(&rig.allow("a.test", ""))));
    command.args(["sh", "-c", &rig.at("curl -fsS https://a.test:PORT/; echo up; read -r _; true")]);
    let mut child = Rig::until_up(command.env("DOCKER_HOST", Engine::docker().url()));
    let inspect = format!(
        "inspect --format {{{{.HostConfig.Runtime}}}} egressd-{}",
        rig.record()["id"].as_str().unwrap()
    );
    assert_eq!(Engine::docker().cli(&inspect).out, "other\n");
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success() && rig.origin.seen().len() == 1);
}

#[test]
fn a_remote_engine_gets_the_files_and_uses_this_gateway() {
    let (rig, url) = (Rig::new(Runtime::Docker), over_tcp(Engine::docker()));
    rig.write("allow.toml", rig.allow("a.test", ""));
    rig.write("data", "rows");
    let script =
        "cat /inputs/data; for place in /inputs /run/egressd; do touch $place/x 2>&- && echo wrote; done
        curl -fsS --noproxy '*' https://a.test:PORT/ >out/page
        test -s $APT_CONFIG; grep -q X.509 /run/egressd/bundle.jks
        touch home; ln -s /etc/passwd out/link";
    assert_eq!(
        Ran::of(rig.command("--input data --out out", script).env("DOCKER_HOST", &url)).ok().out,
        "rows"
    );
    assert!(
        rig.read("out/page") == "ok"
            && rig.path("out/link").symlink_metadata().is_err()
            && !rig.has_leftovers()
    );
    Ran::of(rig.command("--workspace .", "true").env("DOCKER_HOST", &url)).fails(125, "use --input");
}

#[test]
fn a_selftest_of_a_remote_engine_leaves_out_the_workspace() {
    let rig = Rig::new(Runtime::Docker);
    let mut selftest = rig.egressd_beside_engine("selftest");
    selftest.args(["--runtime", "docker"]).env("DOCKER_HOST", over_tcp(Engine::docker()));
    let ran = Ran::of(&mut selftest);
    assert!(ran.err.contains("the workspace's checks were not tried"), "{ran:#?}");
    assert!(ran.out.contains("allowed_host") && !ran.out.contains("held_files"), "{ran:#?}");
}

#[test]
fn a_network_is_used_only_if_it_is_closed_and_has_a_gateway() {
    let (rig, engine) = (Rig::new(Runtime::Docker), Engine::docker());
    let on = |network: &str, script: &str| {
        let mut command = rig.launcher();
        Ran::of(
            command
                .args(["--state-dir", "state", "--network", network, "sh", "-ec", script])
                .env("DOCKER_HOST", over_tcp(engine)),
        )
    };
    for (name, options, cause) in [
        ("outer", "", "not internal"),
        ("leaky", "--internal", "host has an address"),
        ("closed", CLOSED, "has no gateway"),
    ] {
        engine.cli(&format!("network create {options} {name}")).ok();
        on(name, "true").fails(125, cause);
    }
    on("missing", "true").fails(125, "missing");

    engine.import_with_tools(
        "gateway",
        &format!("add {BINARY}; mv .{BINARY} bin; mkdir www; echo far >www/index.html"),
        &[],
    );
    engine.cli("run -d --name origin.test --network outer gateway httpd -f -h /www").ok();
    let address =
        engine.cli("inspect --format {{.NetworkSettings.Networks.outer.IPAddress}} origin.test").out;
    let address = address.trim();
    let serve = format!(
        "egressd serve --state-dir /state --listen 0.0.0.0:8080 --clients 0.0.0.0/0 --allow {address}:80 --allow-address {address}"
    );
    engine.cli(&format!("run -d --name gateway --network outer gateway {serve}")).ok();
    engine.cli("network connect closed gateway").ok();
    eventually(|| engine.cli("logs gateway").err.contains("is ready"));

    // The last request shows that the gateway's CA is trusted, since the refusal comes from within TLS.
    let script = format!(
        "curl -fsS http://{address}/; curl -s -m5 --noproxy '*' http://{address}/ || :
        curl -s -o /dev/null -w '%{{http_code}}' -H Host:other.test https://{address}:80/"
    );
    assert_eq!(on("closed", &script).ok().out, "far\n403");
    rig.event(json!({"event": "bypass", "host": address, "port": 80}));
    assert!(
        engine.cli("exec gateway egressd log show --state-dir /state").out.contains("name_mismatch")
            && !rig.has_leftovers()
    );

    engine.cli("network connect closed origin.test").ok();
    on("closed", "true").fails(125, "origin.test is on another network too");
}
