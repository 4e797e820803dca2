//! What counts as a secret, and what does not.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};

use super::*;
use crate::scan::catalog::Pattern;

fn random(alphabet: &str, length: usize) -> String {
    noise(length)
        .iter()
        .map(|byte| char::from(alphabet.as_bytes()[usize::from(*byte) % alphabet.len()]))
        .collect()
}

fn mixed(length: usize) -> String {
    random("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", length)
}

fn key_id() -> String {
    format!("AKIA{}", random("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", 16))
}

fn armoured(title: &str, end: &str) -> String {
    let lines =
        BASE64_STANDARD.encode(noise(1190)).as_bytes().chunks(64).collect::<Vec<_>>().join(end.as_bytes());
    format!("-----BEGIN {title}-----{end}{}{end}-----END {title}-----", String::from_utf8(lines).unwrap())
}

#[test]
fn the_usual_keys_are_found_in_any_company() {
    let hex = |length| random("0123456789abcdef", length);
    for (kind, secret) in [
        ("github_token", TOKEN.into()),
        ("github_token", format!("github_pat_{}_{}", mixed(22), mixed(59))),
        ("gitlab_token", format!("glpat-{}", mixed(20))),
        ("anthropic_key", format!("sk-ant-api03-{}AA", mixed(93))),
        ("openai_key", format!("sk-proj-{}", mixed(150))),
        ("openai_key", format!("sk-{}", mixed(48))),
        ("aws_key_id", key_id()),
        ("aws_secret_key", format!("aws_secret_access_key = {}/+", mixed(38))),
        ("aws_secret_key", format!("\\\"SecretAccessKey\\\": \\\"{}", mixed(40))),
        ("azure_key", format!("AccountName=a;AccountKey={}==", mixed(86))),
        ("google_key", format!("AIza{}", mixed(35))),
        ("google_token", format!("ya29.{}", mixed(100))),
        ("slack_token", format!("xoxb-1234567890-1234567890123-{}", mixed(24))),
        ("stripe_key", format!("sk_live_{}", mixed(24))),
        ("huggingface_token", format!("hf_{}", mixed(34))),
        ("npm_token", format!("npm_{}", mixed(36))),
        ("sendgrid_key", format!("SG.{}.{}", mixed(22), mixed(43))),
        ("databricks_token", format!("dapi{}", hex(32))),
        ("private_key", armoured("PRIVATE KEY", "\n")),
        ("private_key", armoured("RSA PRIVATE KEY", "\\n")),
        ("private_key", armoured("OPENSSH PRIVATE KEY", "\r\n  12 | ")),
        ("private_key", armoured("PGP PRIVATE KEY BLOCK", "\n")[..300].into()),
        ("database_url", "postgres://app:hunter2@db.internal:5432/prod".into()),
        ("database_url", "mongodb+srv://app:p@ss/w0rd@db.example.com/?w=1".into()),
        (
            "private_key",
            armoured("RSA PRIVATE KEY", "\n").replacen(
                '\n',
                "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n",
                1,
            ),
        ),
        ("private_key", armoured("PRIVATE KEY", "\nkey.pem:2:").replacen(":2:", ":2:MII", 1)),
        ("google_token", format!("ya29.c.{}", mixed(100))),
        ("database_url", "mysql2://a:Zx81kq@h/db".into()),
        ("database_url", "jdbc:sqlserver://h:1433;user=sa;PASSWORD=Zx81kq".into()),
        ("database_url", "redis://:s3cr3t-value@cache".into()),
        ("database_url", "jdbc:mysql://db/shop?user=app&password=hunter2".into()),
        ("database_url", "postgresql:\\/\\/app:hunter2@db".into()),
    ] {
        for (before, after) in [
            ("", ""),
            ("KEY=", "\n"),
            ("{\"a\":\"one\\n", "\"}"),
            ("/v1/", "/x"),
            ("\\u201c", "\\u201d"),
            ("\x1b[32m", "\x1b[0m"),
            ("q=a%20", "&b"),
        ] {
            let text = format!("{before}{secret}{after}");
            if after != "/x" || kind != "aws_secret_key" {
                assert_eq!(kinds(&text), [kind], "{text}");
                assert_eq!(kinds(BASE64_STANDARD.encode(&text)), [kind], "{text}");
                let Passage { sent, found, .. } =
                    pass(&Lexicon::default(), &[], text.as_bytes(), &[1], false);
                assert!(!found.is_empty() && sent.len() <= found[0].ranges[0].start, "{text}");
            }
        }
    }
    for secret in [TOKEN.into(), key_id()] {
        assert!(
            ["x", "A", "0"]
                .iter()
                .all(|fill| kinds(format!("{0}{secret}{0}", fill.repeat(70_000))).len() == 1)
        );
    }
}

#[test]
fn hashes_ids_examples_and_presigned_urls_pass() {
    let id = key_id();
    for text in [
        hex::encode(noise(32)),
        format!("sha512-{}", BASE64_STANDARD.encode(noise(64))),
        "123e4567-e89b-12d3-a456-426614174000".into(),
        format!("task-{}", hex::encode(noise(16))),
        crate::credential::stand_in_for("a"),
        format!(
            "/o?X-Amz-Credential={id}%2F20270301%2Feu-west-1%2Fs3%2Faws4_request&X-Amz-Signature={}",
            hex::encode(noise(32))
        ),
        format!("{{\"x-amz-credential\": \"{id}/20270301/eu-west-1/s3/aws4_request\"}}"),
        format!("/o?AWSAccessKeyId={id}&Expires=1&Signature=abc%3D"),
        concat!("AKIA", "IOSFODNN7EXAMPLE").into(),
        format!("ghp_{}", "x".repeat(36)),
        "sk-ant-api03-your-key-goes-here-and-nowhere-else".into(),
        "if line == '-----BEGIN RSA PRIVATE KEY-----': return parse_the_key_that_follows(line)".into(),
        format!(
            r#""What does -----BEGIN OPENSSH PRIVATE KEY----- mean?"}},{{"id":"toolu_{0}"}},{{"id":"toolu_{0}"}}"#,
            mixed(24)
        ),
        format!(r#""-----BEGIN PRIVATE KEY-----"}},{{"signature":"{}"}}"#, mixed(200)),
        "postgres://u:$pgpass@h/db postgres://u:$1@h".into(),
        armoured("CERTIFICATE", "\n"),
        "postgres://user:password@localhost/db mysql://app:${DB_PASSWORD}@db redis://cache:6379/0?name=a@b"
            .into(),
        BASE64_URL_SAFE.encode(noise(1 << 20)),
        "3".repeat(50_000) + &"%25".repeat(500) + &"\\".repeat(500),
    ] {
        assert_eq!(kinds(&text), [""; 0], "{text:.200}");
    }
    assert_eq!(kinds(noise(2 << 20)), [""; 0]);
}

#[test]
fn a_masked_key_keeps_its_armour_and_loses_its_lines() {
    let body = serde_json::to_string(&armoured("PRIVATE KEY", "\n")).unwrap();
    let masked: String = serde_json::from_str(&Lexicon::default().masked(&body).unwrap()).unwrap();
    let lines: Vec<_> = masked.lines().collect();
    assert_eq!((lines[0], lines.len()), ("-----BEGIN PRIVATE KEY-----", 27));
    assert!(!lines[1..26].concat().contains(char::is_alphanumeric), "{masked}");
}

#[test]
fn the_operators_values_and_patterns_are_found_in_each_spelling() {
    let label = |kind| Label { kind, name: None };
    let values = ["hunter2!x", "Project \"Blåbær\" 7", r"back\slash-1"].map(|value| (label("canary"), value));
    let patterns = [r"\bEMP-\d{6}\b", r#""pin": ?"\d+""#, r"\b7\d{11}\b"]
        .map(|text| (label("pattern"), text.parse().unwrap()));
    let lexicon = Lexicon::new(vec![Arc::new(Catalog::new(values, patterns.into()))]);
    for text in [
        "hunter2!x",
        "aHVudGVyMiF4",
        "68756e746572322178",
        "NB2W45DFOIZCC6A=",
        "a=Project+%22Bl%C3%A5b%C3%A6r%22+7",
        r#"{"a": "see Project \"Bl\u00e5b\u00e6r\" 7"}"#,
        r#""back\\slash-1""#,
        r#""one\nEMP-123456""#,
        r#""{\"pin\": \"1234\"}""#,
        r#"{"account": 712345678901}"#,
    ] {
        for sizes in [&[][..], &[1]] {
            let Passage { sent, found, .. } = pass(&lexicon, &[], text.as_bytes(), sizes, true);
            assert!(!found.is_empty() && lexicon.scan(&sent).found.is_empty(), "{text}");
            assert_eq!(
                serde_json::from_slice::<serde_json::Value>(&sent).is_ok(),
                text.starts_with(['{', '"']),
                "{text}"
            );
        }
    }
    assert!(lexicon.scan(b"hunter2 EMP-1234567 TEMP-123456").found.is_empty());
    assert!(["a*", "(", r"\d{3}"].iter().all(|text| text.parse::<Pattern>().is_err()));
}

#[test]
fn a_key_that_is_a_field_of_protobuf_is_found_and_masked_to_its_length() {
    for key in [
        format!("sk-{}", mixed(48)),
        key_id(),
        format!("sk-ant-api03-{}", mixed(95)),
        format!("sk-proj-{}", mixed(150)),
    ] {
        let length = if key.len() < 128 { vec![key.len() as u8] } else { vec![key.len() as u8, 1] };
        let field = |text: &str| [b"\x0a", &length[..], text.as_bytes(), b"\x30\x01\x32\x02hi"].concat();
        assert_eq!(
            pass(&Lexicon::default(), &[], &field(&key), &[], true).sent,
            field(&"*".repeat(key.len()))
        );
    }
}

#[test]
fn an_excerpt_shows_what_comes_before_a_fault_and_what_was_never_compressed() {
    let shown = |codings: &[Coding], body: &[u8]| {
        let mut excerpt = Excerpt::new(b"POST /\n\n".into(), codings.into(), 999);
        excerpt.add(body);
        let (text, is_cut) = excerpt.masked(&Lexicon::default(), 999);
        (String::from_utf8_lossy(&text).into_owned(), is_cut)
    };
    let (text, is_cut) =
        shown(&[], &[format!("to=jo {TOKEN} {}", ". ".repeat(50)).as_bytes(), &zip(1, 8, b"")].concat());
    assert!(
        is_cut && text.contains("to=jo ****") && text.contains("[the rest is withheld: it has a zip"),
        "{text}"
    );
    assert_eq!(shown(&[Coding::Gzip], b"plain"), ("POST /\n\nplain".into(), false));
}
