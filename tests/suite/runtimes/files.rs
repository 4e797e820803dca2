//! What goes in, what comes out, and what must stay as it is.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::FAILS;
use crate::lab::{Ran, Rig, Runtime};

pub fn inputs_go_in_and_only_regular_files_come_out(rig: &Rig) {
    fs::set_permissions(rig.write("data.csv", "rows\n"), fs::Permissions::from_mode(0o600)).unwrap();
    rig.write("set/a/one", "1");
    rig.write("set/two", "2");
    let precious = rig.write("precious/file", "precious");
    fs::create_dir(rig.path("out")).unwrap();
    symlink(&precious, rig.path("out/report")).unwrap();
    symlink(rig.path("precious"), rig.path("out/folder")).unwrap();
    let script = format!(
        "{FAILS}; cat /inputs/data.csv /inputs/set/a/one; fails sh -c 'echo >>/inputs/data.csv'
        cd out; echo made >report; mkdir -p deep/er folder .git; echo deeper >deep/er/file; echo evil >folder/file
        echo evil >.git/config; ln -s {0} link; ln -s {1} folder-link; chmod 4755 report; chmod 0 deep/er/file deep",
        precious.display(),
        rig.path("precious").display(),
    );
    let ran = rig.run("--input data.csv --input set/ --out out", &script).ok();
    assert_eq!(ran.out, "rows\n1");
    assert!(ran.err.contains("--out left 4 behind"), "{ran:#?}");

    let found =
        Ran::of(rig.program("sh").args(["-c", "find out precious ! -type d -printf '%p %y %m\n' | sort"]));
    assert_eq!(
        found.out,
        "out/deep/er/file f 600\nout/folder l 777\nout/report f 755\nprecious/file f 644\n"
    );
    assert_eq!([rig.read("out/report"), rig.read("precious/file")], ["made\n", "precious"]);

    let hashes =
        "sha256sum data.csv out/report; cd set; find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum";
    let hashes = Ran::of(rig.program("sh").args(["-c", hashes])).out;
    let (hashes, record): (Vec<_>, _) = (hashes.lines().map(|line| &line[..64]).collect(), rig.record());
    assert_eq!(record["inputs"][0], json!({"path": rig.path("data.csv"), "sha256": hashes[0], "size": 5}));
    assert_eq!([&record["outputs"][1]["sha256"], &record["inputs"][1]["sha256"]], hashes[1..]);
    assert!(!rig.has_leftovers());

    rig.run("--out linked", &format!("rmdir out; ln -s {} out", rig.path("precious").display())).ok();
    assert_eq!(fs::read_dir(rig.path("linked")).unwrap().count(), 0);
}

pub fn a_workspace_is_read_only_and_shows_no_secret_or_socket(rig: &Rig) {
    fs::set_permissions(rig.write("notes", "private notes\n"), fs::Permissions::from_mode(0o600)).unwrap();
    rig.write(".env", "secret");
    rig.write("keys/key", "secret");
    let socket = UnixListener::bind(rig.path("host.sock")).unwrap();
    socket.set_nonblocking(true).unwrap();
    fs::set_permissions(rig.path("host.sock"), fs::Permissions::from_mode(0o777)).unwrap();
    let script = format!(
        "{FAILS}; pwd; cat notes .env; find state keys tmp -mindepth 1 | grep -v '^tmp/egressd-[0-9]*$' || :
        fails touch new; fails rm notes; fails test -S host.sock; fails curl -m2 --unix-socket host.sock http://localhost/"
    );
    let expected = format!("{}\nprivate notes\n", rig.path(".").canonicalize().unwrap().display());
    assert_eq!(rig.run("--workspace . --hide .env --hide /workspace/keys", &script).ok().out, expected);

    // With nothing to hide, the sandbox gets the folder itself and not a copy, so the socket must be masked.
    if rig.runtime == Runtime::Gvisor {
        rig.run("--workspace . --show .env", &script).fails(125, "host.sock is a socket");
        fs::remove_file(rig.path("host.sock")).unwrap();
    }
    assert_eq!(rig.run("--workspace . --show .env", &script).ok().out, expected + "secretkeys/key\n");
    assert!(socket.accept().is_err());
    assert!(!rig.has_leftovers() && rig.read("notes") == "private notes\n");
}

pub fn a_writable_workspace_keeps_git_and_policy_safe_and_its_changes_are_logged(rig: &Rig) {
    for name in ["old", "edited", "untouched", "conf/team/rules.toml"] {
        rig.write(&format!("work/{name}"), "\n");
    }
    Ran::of(rig.program("git").args(["init", "-q", "work"])).ok();
    let config = rig.read("work/.git/config");
    let script = format!(
        "{FAILS}; rm old; echo more >>edited; mkdir src; echo code >src/new; mv src/new moved; echo .. >.git/commondir
        for file in .git/config .git/hooks/pre-commit; do echo '# evil' >>$file; done; mv .git/hooks .git/aside
        fails sh -c 'echo evil >conf/team/rules.toml'
        for name in conf conf/team conf/team/rules.toml; do fails perl -e 'rename $ARGV[0], q(aside) or die' $name; done
        fails chmod u+s moved; mkdir shared; chmod 2775 shared; fails perl -e 'sysopen F, q(setuid), 0101, 04755 or die'"
    );
    let ran = rig.run("--workspace work --writable --allowlist work/conf/team/rules.toml", &script).ok();
    assert_eq!(ran.out, "");
    assert!(ran.err.contains("3 files changed"), "{ran:#?}");
    assert_eq!([rig.read("work/.git/config"), rig.read("work/moved")], [&config, "code\n"]);
    for name in ["commondir", "hooks/pre-commit", "aside"] {
        assert!(!rig.path("work/.git").join(name).exists(), "{name}");
    }
    assert!(rig.path("work/.git/hooks").is_dir());
    let owner = |name| fs::metadata(rig.path(name)).unwrap().uid();
    assert_eq!(owner("work/moved"), owner("work"));

    let events = rig.events(json!({"event": "file", "run": rig.record()["id"]}));
    assert_eq!(
        events.iter().map(|event| json!([event["change"], event["path"]])).collect::<Vec<_>>(),
        [("modified", "edited"), ("created", "moved"), ("deleted", "old")]
            .map(|(change, name)| json!([change, format!("/workspace/{name}")]))
    );
}

pub fn a_mount_keeps_its_path_and_its_programs(rig: &Rig) {
    let tool = rig.write("tools/bin/tool", "#!/bin/sh\necho from the mount");
    fs::set_permissions(tool, fs::Permissions::from_mode(0o700)).unwrap();
    fs::create_dir(rig.path("cache")).unwrap();
    let lab = rig.path("").display().to_string();
    let script = format!(
        "{FAILS}; tool; cd {lab}; ls; echo kept >cache/entry; fails touch tools/x; echo ${{PATH%%:/scratch*}}"
    );
    let mut command = rig.command("--mount tools --mount cache:rw", &script);
    let ran = Ran::of(command.env("PATH", format!("{lab}home/bin:{lab}tools/bin:/usr/bin:/bin"))).ok();
    assert_eq!(ran.out, format!("from the mount\ncache\ntools\n{lab}tools/bin\n"));
    assert_eq!(rig.read("cache/entry"), "kept\n");
}

pub fn opening_a_sensitive_input_closes_the_way_out_or_the_flag_is_refused(rig: &Rig) {
    rig.write("set/deep/rows", "private");
    rig.write("plain", "public");
    rig.write("allow.toml", rig.allow("a.test", "") + &rig.allow("c.test", "mode = 'tunnel'"));
    let script = format!(
        "{FAILS}; ls -lR /inputs >/dev/null; cat /inputs/plain; curl -sf https://a.test:PORT/before
        : </inputs/set/deep/rows; fails curl -sf https://a.test:PORT/after; fails curl -sfk https://c.test:PORT/after"
    );
    let ran = rig.run("--sensitive set --input plain", &script);
    if rig.runtime == Runtime::Gvisor {
        ran.fails(125, "--sensitive needs a runtime");
        return rig.assert_nothing_left();
    }
    assert_eq!((&*ran.ok().out, rig.origin.targets()), ("publicok", vec!["/before".into()]));
    rig.event(json!({"event": "file", "change": "read", "path": "/inputs/set/deep/rows"}));
    assert_eq!(rig.events(json!({"event": "alert", "alert": "read_then_send"})).len(), 2);
    assert_eq!(rig.events(json!({"reason": "sensitive_read"})).len(), 2);
}
