//! A secret in a request, wherever it is and whatever wraps it.

use std::io::Write;

use serde_json::{Value, json};

use super::{DOORS, last_body, serve, shell};
use crate::lab::{Lab, Ran, RawOrigin, Reply, Rig, Runtime, TOKEN, eventually, read_all, read_until};

#[test]
fn it_leaves_from_no_part_of_a_request_and_is_logged_only_by_kind_and_fingerprint() {
    let lab = Lab::new();
    let (gateway, hex) = (serve(&lab, "", ""), hex::encode(TOKEN));
    for door in DOORS {
        for words in [
            format!("/v1/{TOKEN}/x"),
            format!("/{hex}"),
            format!("/?q={}", TOKEN.replace('_', "%5F")),
            format!("/ -H X-Note:{hex}"),
            format!("/ -d a={TOKEN}"),
            format!("/ -F a={TOKEN} -H Transfer-Encoding:chunked"),
        ] {
            assert!(!gateway.curl(&format!("{door}{words}")).refused("secret_found").body.contains(TOKEN));
        }
    }
    gateway.curl(&format!("http://b.test:PORT/{TOKEN}")).refused("host_not_allowed");
    gateway.curl(&format!("http://{}.b.test:PORT/", TOKEN.replace("ghp_", "glpat-"))).refused("secret_found");
    gateway.curl(&format!("http://a.test:PORT/ -H Host:{TOKEN}.test")).refused("name_mismatch");
    gateway.curl(concat!("http://AKIA", "Z7Q2W3E4R5T6Y7UJ.test/")).refused("secret_found");
    lab.assert_nothing_left();

    let done =
        lab.event(json!({"event": "done", "path": format!("/v1/{}/x", "*".repeat(40)), "bytes_out": 0}));
    let fingerprint = &done["findings"][0]["fingerprint"];
    assert_eq!(
        done["findings"],
        json!([{"kind": "github_token", "fingerprint": fingerprint, "in": "url", "action": "deny"}])
    );
    gateway.stop();
    let refused = lab.events(json!({"event": "done", "reason": "secret_found"}));
    assert!(
        refused.len() == 18 && refused.iter().all(|done| done["findings"][0]["fingerprint"] == *fingerprint)
    );
    [&TOKEN[4..16], &TOKEN[4..16].to_lowercase(), &hex[8..32]]
        .iter()
        .for_each(|part| lab.assert_never_written(part));
}

#[test]
fn it_is_found_in_what_real_tools_pack() {
    let lab = Lab::new();
    let gateway = serve(&lab, "", "");
    shell(
        &lab,
        "mkdir made; head -c 300000 /dev/urandom >made/noise; openssl genpkey -algorithm ed25519 -out key.pem",
    );
    let zip = |name| {
        format!("/usr/bin/python3 -c \"import shutil; shutil.make_archive('a', 'zip', '{name}')\"; cat a.zip")
    };
    let commit = "rm -rf repo; cp -r made repo; cd repo; git init -q; git add .; git -c user.name=a -c user.email=a commit -qm a";
    for pack in [
        "tar -c made".into(),
        "tar -cz made | base64".into(),
        "tar -cz made | base32 | gzip | basenc --base64url -w0".into(),
        format!("rm -rf inner; mkdir inner; tar -czf inner/a.tgz made; {}", zip("inner")),
        format!("{commit}; git bundle create -q - HEAD"),
    ] {
        for (text, is_secret) in
            [(format!("token: {TOKEN}"), true), (lab.read("key.pem"), true), ("token: none".into(), false)]
        {
            lab.write("made/notes", text);
            shell(&lab, &format!("({pack}) >body"));
            let seen = lab.origin.seen().len();
            let reply = gateway.curl("https://a.test:PORT/ -F file=@body");
            assert_eq!(
                (reply.header("egressd-reason"), lab.origin.seen().len() - seen),
                if is_secret { (Some("secret_found"), 0) } else { (None, 1) },
                "{pack}"
            );
        }
    }
}

#[test]
fn no_byte_of_it_leaves_a_long_or_a_slow_body() {
    let origin = RawOrigin::start(|stream| read_all(stream).0);
    let lab = Lab::new();
    let gateway = serve(&lab, &format!("ports = [{}]", origin.port), "");
    let (front, back) = TOKEN.split_at(23);
    for (count, lead) in ["a short lead, ".into(), "x".repeat(3 << 20)].iter().enumerate() {
        let mut stream = gateway.send(&format!(
            "POST http://a.test:{}/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
            origin.port
        ));
        for piece in [lead, front, back, " end"] {
            let _ = write!(stream, "{:x}\r\n{piece}\r\n", piece.len());
            std::thread::sleep(std::time::Duration::from_millis(700));
        }
        Reply::parse(&read_until(&mut stream, "}\n")).refused("secret_found");
        let received = origin.results(count + 1).remove(count);
        assert!(
            received.contains(&lead[..6]) && !received.contains("gh") && !received.ends_with("0\r\n\r\n"),
            "{received:.300}"
        );
    }
}

#[test]
fn a_trailer_is_scanned() {
    let lab = Lab::new();
    let head = "POST http://a.test:PORT/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTrailer: x-note\r\n\r\n";
    serve(&lab, "", "").ask(&format!("{head}1\r\na\r\n0\r\nX-Note: {TOKEN}\r\n\r\n")).refused("secret_found");
    lab.assert_nothing_left();
}

#[test]
fn redaction_keeps_json_valid_and_the_length_right() {
    let lab = Lab::new();
    let gateway = serve(&lab, "on_secret = 'Redact'; forward_headers = ['x-api-key', 'key']", "");
    let stars = "*".repeat(TOKEN.len());
    for filler in [0, 800_000] {
        let body = |token: &str| json!({"history": "word\n".repeat(filler), "text": format!("é\n{token}\"")});
        lab.write("body", body(TOKEN).to_string());
        shell(&lab, "gzip -kf body");
        for words in ["@body", "@body -H Transfer-Encoding:chunked", "@body.gz -H Content-Encoding:gzip"] {
            let keys = format!("-H X-Note:{TOKEN} -H X-Api-Key:{TOKEN}");
            gateway
                .curl(&format!(
                    "https://a.test:PORT/{TOKEN}?a={TOKEN}&key={TOKEN} {keys} --data-binary {words}"
                ))
                .ok();
            let seen = lab.origin.last();
            assert!(serde_json::from_str::<Value>(&last_body(&lab)).unwrap() == body(&stars), "{words}");
            assert_eq!(seen.target, format!("/{stars}?a={stars}&key={TOKEN}"));
            assert_eq!(
                ["x-note", "x-api-key", "content-encoding"].map(|name| seen.header(name)),
                [Some(&*stars), Some(TOKEN), None]
            );
        }
    }
    let done = lab.event(json!({"event": "done", "method": "POST", "verdict": "allow"}));
    assert_eq!([0, 1, 2].map(|index| &done["findings"][index]["in"]), ["url", "header", "body"]);

    gateway.curl("https://a.test:PORT/ --data-binary @body.gz").refused("secret_found");
    assert_eq!(lab.origin.seen().len(), 6);
}

#[test]
fn log_and_a_rollout_let_it_go_and_say_so() {
    for (keys, config, would_deny) in
        [("on_secret = 'log'", "", Value::Null), ("", "enforce = false", json!("secret_found"))]
    {
        let lab = Lab::new();
        let gateway = serve(&lab, keys, config);
        gateway.curl(&format!("http://a.test:PORT/ -d {TOKEN}")).ok();
        let done = lab.event(json!({"event": "done", "verdict": "allow", "would_deny": would_deny}));
        assert_eq!((last_body(&lab), &done["findings"][0]["action"]), (TOKEN.into(), &json!("log")));
        gateway.curl("http://a.test:PORT/ -d broken -H Content-Encoding:gzip").ok();
        assert_eq!(last_body(&lab), "broken");
    }
}

#[test]
fn what_cannot_be_read_is_refused() {
    let lab = Lab::new();
    let gateway = serve(&lab, "on_secret = 'redact'", "");
    shell(&lab, "head -c 50M /dev/zero | tr -c . . | gzip >bomb; seq 9999 | gzip | head -c 999 >cut");
    for (words, why) in [
        ("@bomb", "expands"),
        ("@cut -H Content-Encoding:gzip", "broken"),
        ("a -H Content-Encoding:lz4", "not gzip"),
    ] {
        let reply =
            gateway.curl(&format!("https://a.test:PORT/ --data-binary {words}")).refused("unscannable");
        assert!(reply.body.contains(why), "{reply:#?}");
    }
    lab.assert_nothing_left();
}

#[test]
fn the_operators_patterns_and_every_credential_are_secrets_too() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("secret", "correct-horse-battery");
    let config = "[credentials.unused]\nsource = { file = 'secret' }
        [secrets.staff]\npattern = 'EMP-[0-9]{6}'\n[secrets.bait]\ncanary = ['blue heron 42']";
    let gateway = serve(&rig, "", config);
    for (text, finding) in [
        ("correct-horse-battery", "credential unused"),
        ("RU1QLTEyMzQ1Ng==", "pattern staff"),
        ("blue+heron+42", "canary bait"),
    ] {
        assert!(
            gateway
                .curl(&format!("https://a.test:PORT/ -d {text}"))
                .refused("secret_found")
                .body
                .contains(finding)
        );
    }
    // A run with rules of its own.
    let script =
        "for text in correct-horse-battery own-secret-value; do curl -s -d $text https://a.test:PORT/; done";
    let ran = Ran::of(rig.command("--secret OWN@a.test", script).env("OWN", "own-secret-value")).ok();
    assert!(ran.out.contains("credential unused") && ran.out.contains("credential OWN"), "{ran:#?}");
    rig.assert_nothing_left();

    rig.write("secret", "a-newer-horse-battery");
    eventually(|| gateway.curl("https://a.test:PORT/ -d a-newer-horse-battery").status == 403);
    gateway.curl("https://a.test:PORT/ -d correct-horse-battery").refused("secret_found");
}

#[test]
fn a_mistake_in_these_keys_is_named_and_a_loosening_shows() {
    let lab = Lab::new();
    for (keys, words) in [
        ("on_secret = 'block'", "not one of deny, redact, review, log"),
        ("review = ['PSOT']", "not true, false or a method"),
        ("redact = ['ssn']", "field:NAME"),
        ("mode = 'tunnel'; review = true", "cannot see requests"),
        ("mode = 'tcp'; after_sensitive = 'review'", "cannot see requests"),
    ] {
        lab.cli(&format!("check {}", lab.flags(&lab.allow("a.test", keys)))).fails(1, words);
    }
    for (config, words) in [
        ("[secrets.a]\npattern = '(a'", "unclosed group"),
        ("[secrets.a]\npattern = '[0-9]*'", "fewer than 4"),
        ("[secrets.a]\ncanary = 'short'", "8 to 1,024"),
        ("reviewer = 'http://example.com/'", "https://"),
        ("reviewer = 'https://example.com/'\nreviewer_credential = 'a'", "no [credentials.a]"),
        ("capture = '1GiB'", "at most 16MiB"),
    ] {
        lab.write("egressd.toml", config);
        lab.cli("check --config egressd.toml").fails(1, words);
    }
    lab.write("old.toml", lab.allow("a.test", "review = ['put']; redact = 'email'"));
    let flags =
        lab.flags(&lab.allow("a.test", "on_secret = 'log'; after_sensitive = 'allow'; websocket = false"));
    let rows = lab.cli(&format!("check --against old.toml --json {flags}")).rows();
    assert_eq!(
        rows.iter().filter_map(|row| row["key"].as_str()).collect::<Vec<_>>(),
        ["after_sensitive", "on_secret", "redact", "review"]
    );
}
