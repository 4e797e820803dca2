//! A model's history is sent again with each turn, so nothing harmless in it may be refused.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{DOORS, last_body, serve, shell};
use crate::lab::{Lab, Ran, Rig, Runtime, TOKEN};

/// A zip whose entries are packed with bzip2, in base64.
const UNREADABLE_ZIP: &str = "seq 2000 >numbers; /usr/bin/python3 -c \"import zipfile
with zipfile.ZipFile('a.zip', 'w', zipfile.ZIP_BZIP2) as z: z.write('numbers')\"; base64 a.zip >quoted";

#[test]
fn an_archive_that_cannot_be_scanned_is_withheld_and_the_request_goes_on() {
    let lab = Lab::new();
    let gateway = serve(&lab, "on_secret = 'redact'", "");
    shell(&lab, UNREADABLE_ZIP);
    let history = |text: &str| json!({"messages": [{"content": format!("$ base64 a.zip\n{text} $ exit")}]});
    lab.write("body", history(lab.read("quoted").trim_end()).to_string());
    shell(&lab, "gzip -k body");
    for door in DOORS {
        for body in ["@body", "@body.gz -H Content-Encoding:gzip"] {
            gateway.curl(&format!("{door}/ --data-binary {body}")).ok();
            let arrived: Value = serde_json::from_str(&last_body(&lab)).unwrap();
            let text = arrived["messages"][0]["content"].as_str().unwrap();
            assert!(text.starts_with("$ base64 a.zip\n[withheld by egressd: it has a zip"), "{text}");
            assert!(text.ends_with("zstd] $ exit") && text.len() < 200, "{text}");
        }
    }
    let finding = json!({"kind": "unscannable", "name": "unreadable_zip", "in": "body", "action": "redact"});
    lab.event(json!({"event": "done", "verdict": "allow", "findings": [finding]}));
}

#[test]
fn an_entry_that_does_not_redact_still_refuses_it() {
    let lab = Lab::new();
    let gateway = serve(&lab, "", "");
    shell(&lab, UNREADABLE_ZIP);
    lab.write("body", json!([lab.read("quoted")]).to_string());
    gateway.curl("https://a.test:PORT/ --data-binary @body").refused("unscannable");
    lab.assert_nothing_left();
}

#[test]
fn a_pdf_with_a_secret_arrives_as_a_pdf_that_says_it_was_withheld() {
    let lab = Lab::new();
    let gateway = serve(&lab, "on_secret = 'redact'", "");
    let pdf = format!("%PDF-1.4\n{}({TOKEN}) Tj", "a page of text\n".repeat(200_000));
    lab.write("body", json!({"data": BASE64_STANDARD.encode(pdf)}).to_string());
    gateway.curl("https://a.test:PORT/ --data-binary @body").ok();
    let arrived: Value = serde_json::from_str(&last_body(&lab)).unwrap();
    let file = BASE64_STANDARD.decode(arrived["data"].as_str().unwrap()).unwrap();
    let text = String::from_utf8_lossy(&file);
    assert!(text.starts_with("%PDF-") && text.contains("withheld by egressd") && text.ends_with("%%EOF\n"));
}

fn fingerprint_in(text: &str) -> &str {
    &text.split_once("--allow-finding ").unwrap_or_else(|| panic!("no hint in {text}")).1[..16]
}

#[test]
fn the_config_lets_one_finding_pass_after_a_restart() {
    let lab = Lab::new();
    let gateway = serve(&lab, "", "");
    let refusal = gateway.curl(&format!("https://a.test:PORT/ -d {TOKEN}")).refused("secret_found").body;
    gateway.stop();

    let gateway =
        serve(&lab, "", &format!("allow_findings = [' {}']", fingerprint_in(&refusal).to_uppercase()));
    gateway
        .curl(&format!("https://a.test:PORT/ -d {TOKEN},{}", TOKEN.replace('7', "8")))
        .refused("secret_found");
    lab.assert_nothing_left();
    gateway.curl(&format!("https://a.test:PORT/{TOKEN} -d {}", hex::encode(TOKEN))).ok();
    assert_eq!(last_body(&lab), hex::encode(TOKEN));
}

#[test]
fn the_flag_that_a_summary_shows_lets_the_finding_pass_in_that_run_alone() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", "on_secret = 'redact'"));
    let script = format!("curl -sf -d {TOKEN} https://a.test:PORT/");
    let flag = format!("--allow-finding {}", fingerprint_in(&rig.run("", &script).ok().err));
    assert_eq!(rig.run(&flag, &script).ok().err, "");
    assert_eq!(last_body(&rig), TOKEN);

    let _gateway = rig.serve(&rig.read("allow.toml"));
    for (flag, sent) in [(&*flag, TOKEN.into()), ("", "*".repeat(TOKEN.len()))] {
        Ran::of(rig.egressd(&format!("run --state-dir state {flag} -- sh -c")).arg(rig.at(&script))).ok();
        assert_eq!(last_body(&rig), sent);
    }
}

#[test]
fn a_credential_cannot_be_let_pass() {
    let lab = Lab::new();
    lab.write("secret", "correct-horse-battery");
    let config = "[credentials.api]\nsource = { file = 'secret' }";
    let gateway = serve(&lab, "", config);
    let send = "https://a.test:PORT/ -d correct-horse-battery";
    assert!(!gateway.curl(send).refused("secret_found").body.contains("--allow-finding"));
    let done = lab.event(json!({"event": "done", "reason": "secret_found"}));
    gateway.stop();

    let allowed = format!("allow_findings = [{}]\n{config}", done["findings"][0]["fingerprint"]);
    serve(&lab, "", &allowed).curl(send).refused("secret_found");
    lab.assert_nothing_left();
}

#[test]
fn what_is_no_fingerprint_is_named() {
    let lab = Lab::new();
    lab.write("egressd.toml", "allow_findings = ['github_token']");
    lab.cli("check --config egressd.toml").fails(1, "16 hex digits");
    lab.cli("run --allow-finding 5f0c -- true").fails(2, "16 hex digits");
}
