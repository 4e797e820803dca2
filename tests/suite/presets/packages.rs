//! The presets that ask a package manager, with real ones and a mirror.

use std::fs;

use serde_json::json;

use super::{DOWNLOADS, INDEX, LOOPBACK, egressd, run, verdict};
use crate::lab::{Gateway, Lab, Ran, RawOrigin};

#[test]
fn pip_installs_from_the_users_mirror_with_the_flag_that_the_refusal_suggests() {
    let lab = Lab::new();
    let registry = lab.registry(INDEX, DOWNLOADS);
    registry.publish_wheel("six", "1.0");
    let index = registry.publish_wheel("tool", "1.0").replace("//", "//me:hunter2@");
    lab.write("home/.config/pip/pip.conf", format!("[global]\nindex-url = {index}\n"));

    let script = "pip install --retries 0 tool; python3 -c 'import tool'";
    let refused = run(&lab, "--preset pip", script).fails(1, "pass --allow-address 127.0.0.1");
    assert!(refused.err.contains("is not sent") && !refused.err.contains("hunter2"), "{refused:#?}");
    assert!(!lab.origin.targets().concat().contains("tool"));

    let trials = lab.origin.seen().len();
    let installed = run(&lab, "--preset pip --allow-address 127.0.0.1", &format!("{script}; env")).ok();
    assert!(
        installed.out.contains("hello from tool") && !installed.out.contains("hunter2"),
        "{installed:#?}"
    );
    assert!(!lab.origin.targets()[trials..].concat().contains("six"), "the trial was not remembered");
    lab.event(json!({"event": "done", "host": "localhost", "status": 200, "owner": "root"}));

    let flags = format!("--preset pip {LOOPBACK}");
    assert_eq!(verdict(&lab, &flags, &format!("GET {DOWNLOADS}/files/wheels/other.whl")), "allow");
    assert_eq!(verdict(&lab, &flags, &format!("GET {DOWNLOADS}/admin")), "path_not_allowed");
    assert_eq!(verdict(&lab, &flags, &format!("POST {INDEX}/files/simple/")), "method_not_allowed");
}

#[test]
fn pip_finds_the_file_host_of_each_index() {
    let labs = [Lab::new(), Lab::new(), Lab::new()];
    let [main, extra, private] = labs.each_ref().map(|lab| lab.registry(INDEX, DOWNLOADS));
    let index = main.publish_wheel("six", "2.0");
    extra.publish_wheel("six", "1.0");
    // The private index has no `six`, and lists what it has.
    let extras = [extra.publish_wheel("tool", "1.0"), private.publish_wheel("corp", "1.0")].join(" ");
    labs[2].write("site/simple/index.html", "<a href='corp/'>corp</a>");
    let config = format!("[global]\nindex-url = {index}\nextra-index-url = {extras}\n");
    labs[0].write("home/.config/pip/pip.conf", config);

    let flags = format!("--preset pip {LOOPBACK}");
    let ran = run(&labs[0], &flags, "pip install --retries 0 tool corp; python3 -c 'import tool, corp'").ok();
    assert!(ran.out.contains("hello from tool\nhello from corp") && !ran.err.contains("egressd"), "{ran:#?}");
    let outside = labs[2].at(&format!("GET {DOWNLOADS}/admin"));
    assert_eq!(verdict(&labs[0], &flags, &outside), "path_not_allowed");
}

#[test]
fn npm_installs_from_the_users_registry_and_a_scopes() {
    let lab = Lab::new();
    let registry = lab.registry(INDEX, DOWNLOADS);
    registry.publish_npm("abbrev", "1.0.0");
    let url = registry.publish_npm("tool", "1.0.0");
    let scope = lab.registry("https://c.test:PORT", "https://c.test:PORT").publish_npm("@corp/lib", "1.0.0");
    let token = lab.at("//127.0.0.1:PORT/:_authToken=hunter2");
    lab.write("home/.npmrc", format!("registry={url}\n@corp:registry={scope}\n{token}\n"));

    let script = "npm install tool @corp/lib; node -r tool -r @corp/lib -e ''; cat .npmrc";
    let ran = run(&lab, &format!("--preset npm {LOOPBACK}"), script).ok();
    assert!(
        ran.out.contains("hello from tool\nhello from @corp/lib") && !ran.out.contains("hunter2"),
        "{ran:#?}"
    );
    assert!(!ran.err.contains("egressd"), "{ran:#?}");
}

#[test]
fn cargo_fetches_from_the_users_mirror_through_a_running_gateway() {
    let lab = Lab::new();
    let index = lab.registry(INDEX, DOWNLOADS).publish_crate("tool", "1.0.0");
    let config = format!("[source.crates-io]\nreplace-with = 'corp'\n[source.corp]\nregistry = '{index}'\n");
    lab.write("home/.cargo/config.toml", config);
    // It has other rules, and this launcher's environment is not its own.
    let _gateway = lab.serve("");

    let script = "cargo init -q --vcs none app; cd app; echo 'tool = \"1\"' >>Cargo.toml; cargo fetch
        cat ~/.cargo/registry/src/*/tool-1.0.0/src/lib.rs";
    assert!(run(&lab, &format!("--preset cargo {LOOPBACK}"), script).ok().out.contains("hello from tool"));
    lab.event(json!({"event": "done", "status": 200, "rule": lab.at("localhost:PORT GET /files/crates/**")}));

    // A run that shares cargo's cache can write the index's copy of where downloads come from.
    let folder = run(
        &lab,
        &format!("--preset cargo {LOOPBACK}"),
        &format!("{script} >/dev/null; ls ~/.cargo/registry/index"),
    )
    .ok()
    .out;
    lab.write(
        &format!("home/.cargo/registry/index/{}/config.json", folder.trim()),
        r#"{"dl": "https://b.test/x"}"#,
    );
    let told =
        run(&lab, "--preset cargo --mount home/.cargo/registry:rw", "curl -s egressd.internal").ok().out;
    assert!(told.contains("/files/crates/**") && !told.contains("b.test"), "{told}");
}

#[test]
fn a_gateways_presets_reach_the_runs_that_attach_to_it() {
    let lab = Lab::new();
    lab.write("home/.npmrc", lab.at(&format!("registry={INDEX}/files/npm/")));
    let _gateway = Gateway::start(&lab, &format!("--preset npm {}", lab.upstream_flags()));
    fs::remove_file(lab.path("home/.npmrc")).unwrap();
    assert!(
        run(&lab, "", "cat .npmrc").ok().out.contains(&lab.at("registry=http://127.0.0.1:PORT/files/npm/"))
    );
}

#[test]
fn apt_may_read_its_sources_and_their_mirrors() {
    let lab = Lab::new();
    let mirrors = lab.write("mirrors", "# nearest first\nhttps://b.test/debian\tpriority:1\n");
    let sources =
        format!("deb http://a.test/debian lab main\ndeb mirror+file:{} lab main\n", mirrors.display());
    lab.write("apt/sources.list", sources + "deb file:/srv lab main\n");
    let config = lab.write("apt.conf", format!("Dir::Etc {:?};", lab.path("apt")));
    let shown = Ran::of(egressd(&lab, "presets show apt").env("APT_CONFIG", config)).ok();
    lab.write("apt.toml", shown.out);
    for (request, wanted) in [
        ("GET http://a.test/debian/pool/g%2b%2b.deb", "allow"),
        ("GET https://b.test/debian/dists/lab/InRelease", "allow"),
        ("GET http://a.test/ubuntu/", "path_not_allowed"),
        ("PUT http://a.test/debian/x", "method_not_allowed"),
    ] {
        assert_eq!(verdict(&lab, "--allowlist apt.toml", request), wanted, "{request}");
    }
}

#[test]
fn with_no_mirror_each_manager_names_its_default_without_the_network() {
    let lab = Lab::new();
    for (preset, entries) in [("pip", 2), ("npm", 1), ("cargo", 1)] {
        let mut check = egressd(&lab, &format!("check --json --state-dir state --preset {preset}"));
        // If one did use the network, it would be the origin that it reached.
        check.envs(["https_proxy", "http_proxy"].map(|name| (name, lab.at(INDEX))));
        let checked = Ran::of(&mut check).ok();
        assert_eq!(checked.rows().pop().unwrap()["entries"], entries, "{preset}");
        assert!(checked.err.contains(&format!("`egressd presets show {preset}` finds out")), "{checked:#?}");
    }
    lab.assert_nothing_left();
}

#[test]
fn a_missing_package_manager_is_named_but_does_not_fail_a_check_of_the_config() {
    let lab = Lab::new();
    let without_npm = |words: &str| Ran::of(lab.egressd(words).env("PATH", "/nowhere"));
    without_npm("serve --preset npm")
        .fails(1, "cannot ask npm where its packages come from: it is not on the PATH");
    lab.write("egressd.toml", "presets = ['npm']");
    without_npm("check --config egressd.toml").fails(0, "warning: presets: cannot ask npm");
}

#[test]
fn paths_pin_a_package_and_its_version() {
    let lab = Lab::new();
    let registry = lab.registry("https://a.test:PORT", "https://a.test:PORT");
    let [index, ..] = [("tool", "1.0"), ("tool", "2.0"), ("other", "1.0")]
        .map(|(name, version)| registry.publish_wheel(name, version));
    lab.write(
        "pinned.toml",
        lab.allow(
            "a.test",
            "methods = ['GET']; paths = ['/files/simple/tool/', '/files/wheels/**/tool-1.0-*']",
        ),
    );

    let flags = format!("--allowlist pinned.toml --env PIP_INDEX_URL={index}");
    let script = "pip download tool==1.0; if pip download tool==2.0 || pip download other; then exit 1; fi";
    run(&lab, &flags, script).ok();
    let mut fetched = lab.origin.targets();
    fetched.retain(|target| target != "/files/simple/tool/");
    assert_eq!(fetched, ["/files/wheels/tool-1.0-py3-none-any.whl"]);
}

#[test]
fn cargo_fetches_from_a_git_index_that_a_variable_names() {
    let lab = Lab::new();
    let mirror = lab.registry(INDEX, INDEX).publish_crate("other", "1.0.0");
    lab.registry(INDEX, DOWNLOADS).publish_crate("tool", "1.0.0");
    let commit = "cp -r cargo index; cd index; git init -q; git add .; git -c user.name=lab -c user.email=lab commit -qm all";
    Ran::of(lab.program("sh").args(["-ec", commit]).current_dir(lab.path("site"))).ok();
    lab.registry(INDEX, INDEX).publish_crate("third", "1.0.0");
    lab.write(
        "home/.cargo/config.toml",
        format!("[source.crates-io]\nreplace-with = 'x'\n[source.x]\nregistry = '{mirror}'"),
    );

    let script = "cargo init -q --vcs none app; cd app; echo 'tool = { version = \"1\", registry = \"my_corp\" }' >>Cargo.toml
        cargo fetch";
    let mut command =
        egressd(&lab, &format!("run {} --preset cargo {LOOPBACK} -- sh -ec", lab.upstream_flags()));
    Ran::of(command.arg(script).env("CARGO_REGISTRIES_MY_CORP_INDEX", lab.at(&format!("{INDEX}/git/index"))))
        .ok();
    lab.event(json!({"event": "done", "status": 200, "host": "localhost", "path": "/files/crates/tool/1.0.0/download"}));
}

#[test]
fn a_download_that_is_redirected_opens_its_folder_and_a_trial_that_sees_none_says_so() {
    let lab = Lab::new();
    let index = lab.registry(INDEX, DOWNLOADS).publish_wheel("tool", "1.0");
    let show =
        || Ran::of(egressd(&lab, "presets show pip --state-dir state").env("PIP_INDEX_URL", &index)).ok();
    assert!(show().err.contains("pip's registry has no six"));

    let wheel = "six-1.0-py3-none-any.whl";
    let target = lab.at(&format!("{DOWNLOADS}/bucket/store/4721f391/{wheel}"));
    let moved = RawOrigin::replying(
        format!("HTTP/1.1 302 Found\r\nLocation: {target}\r\nConnection: close\r\n\r\n").leak(),
    );
    lab.write(
        "site/simple/six/index.html",
        format!("<a href='http://127.0.0.1:{}/dl1/{wheel}'>{wheel}</a>", moved.port),
    );
    let shown = show();
    assert!(
        shown.out.contains("[\"/bucket/store/**\"]") && shown.out.contains("[\"/dl1/**\"]"),
        "{shown:#?}"
    );
}
