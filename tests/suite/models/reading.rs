//! The provider gets only what the gateway has read, and only if it has one reading.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{DOORS, post, serve, with_image};
use crate::lab::Lab;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 3).unwrap()
}

#[test]
fn a_request_with_two_readings_is_refused_whatever_becomes_of_secrets() {
    for on_secret in ["redact", "log"] {
        let lab = Lab::new();
        let gateway = serve(&lab, "gemini", &format!("on_secret = '{on_secret}'"));
        for (words, body) in [
            ("/", &br#"{"tools": [{"urlContext": {}}], "tools": []}"#[..]),
            ("/", b"{tools: [{urlContext: {}}]}"),
            ("/?tools.urlContext=", b"{}"),
            ("/?tools.urlContext=", b""),
            ("/ -H Content-Type:application/json;charset=utf-7", b"{}"),
            ("/ -H Content-Type:multipart/form-data;boundary=x", b"{}"),
            ("/ -H Content-Encoding:compress", b"{}"),
            ("/ -H Content-Encoding:gzip", b"{}"),
            ("/ -H Content-Encoding:gzip", &[gzip(b"{}"), gzip(b"{}")].concat()),
            ("/", &gzip(b"{}")),
        ] {
            for door in DOORS {
                post(&lab, &gateway, &format!("{door}{words}"), body).refused("ambiguous_request");
            }
        }
        lab.assert_nothing_left();
    }
}

#[test]
fn a_compressed_request_is_judged_and_sent_decompressed() {
    for (coding, compress) in [("gzip", gzip as fn(&[u8]) -> Vec<u8>), ("zstd", zstd)] {
        let lab = Lab::new();
        let gateway = serve(&lab, "anthropic", "");
        let words = format!("https://a.test:PORT/ -H Content-Encoding:{coding}");
        let refused = with_image("https://b.test/").to_string();
        post(&lab, &gateway, &words, compress(refused.as_bytes())).refused("provider_url_not_allowed");
        lab.assert_nothing_left();

        let allowed = format!("{}{}", with_image("https://docs.test/"), " ".repeat(1 << 20));
        post(&lab, &gateway, &words, compress(allowed.as_bytes())).ok();
        let seen = lab.origin.last();
        assert!(seen.header("content-encoding").is_none() && seen.body.unwrap() == allowed);
    }
}

#[test]
fn max_upload_holds_for_what_a_request_decompresses_to() {
    let lab = Lab::new();
    let gateway = serve(&lab, "openai", "max_upload = '2MiB'");
    let bomb = zstd(&vec![b' '; 64 << 20]);
    post(&lab, &gateway, "https://a.test:PORT/ -H Content-Encoding:zstd", bomb).refused("upload_too_large");
    lab.assert_nothing_left();
}

#[test]
fn a_request_with_no_body_passes() {
    let lab = Lab::new();
    let gateway = serve(&lab, "openai", "");
    gateway.curl("https://a.test:PORT/v1/responses/r/cancel -X POST").ok();
    post(&lab, &gateway, "http://a.test:PORT/v1/responses/r/cancel -H Transfer-Encoding:chunked", "").ok();
    assert_eq!(lab.origin.seen().len(), 2);
}
