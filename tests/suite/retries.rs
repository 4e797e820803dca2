//! A request is sent again if an HTTP/2 origin says that it has not acted on it, and only then.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::lab::{Lab, RawOrigin, Reply, read_until};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const INTERNAL_ERROR: u8 = 2;
const REFUSED_STREAM: u8 = 7;
const STATUS_200: u8 = 0x88;

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream][..], payload].concat()
}

fn go_away(last_stream: u8) -> Vec<u8> {
    frame(GOAWAY, 0, 0, &[0, 0, 0, last_stream, 0, 0, 0, 0])
}

fn reset(code: u8) -> Vec<u8> {
    frame(RST_STREAM, 0, 1, &[0, 0, 0, code])
}

fn read_body(stream: &mut impl Read) -> String {
    let mut body = Vec::new();
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        stream.read_exact(&mut payload).unwrap();
        if head[3] == DATA {
            body.extend(payload);
            if head[4] & END_STREAM != 0 {
                return String::from_utf8(body).unwrap();
            }
        }
    }
}

/// Posts to an origin that answers with `failure` on its first `failures` connections. Returns the reply, and the body
/// that came on each connection.
fn post(lab: &Lab, failure: Vec<u8>, failures: usize) -> (Reply, Vec<String>) {
    let identity = lab.origin.identity.as_bytes();
    let mut config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(identity).unwrap()],
                PrivateKeyDer::from_pem_slice(identity).unwrap(),
            )
            .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    let config = Arc::new(config);
    let connections = Arc::new(AtomicUsize::new(0));
    let counted = connections.clone();
    let origin = RawOrigin::start(move |tcp| {
        let fails = counted.fetch_add(1, Ordering::SeqCst) < failures;
        let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
        read_until(&mut tls, "SM\r\n\r\n");
        tls.write_all(&frame(SETTINGS, 0, 0, &[])).unwrap();
        let body = read_body(&mut tls);
        let success = frame(HEADERS, END_STREAM | END_HEADERS, 1, &[STATUS_200]);
        tls.write_all(if fails { &failure } else { &success }).unwrap();
        tls.conn.send_close_notify();
        let _ = tls.flush();
        // Closing with unread bytes would reset the connection, and might destroy the answer.
        let _ = tls.read_to_end(&mut Vec::new());
        body
    });
    let gateway = lab.serve(&lab.allow("a.test", &format!("ports = [{}]", origin.port)));
    let reply = gateway.curl(&format!("https://a.test:{}/pay -d amount=1", origin.port));
    gateway.stop();
    (reply, origin.results(connections.load(Ordering::SeqCst)))
}

#[test]
fn an_unprocessed_post_is_sent_again_and_counted_once() {
    for failure in [go_away(0), reset(REFUSED_STREAM)] {
        let lab = Lab::new();
        let (reply, bodies) = post(&lab, failure, 2);
        reply.ok();
        assert_eq!(bodies, ["amount=1"; 3]);
        lab.event(json!({"event": "done", "path": "/pay", "status": 200, "bytes_out": 8}));
    }
}

#[test]
fn a_post_that_may_have_been_acted_on_is_not_sent_again() {
    for failure in [go_away(1), reset(INTERNAL_ERROR)] {
        let (reply, bodies) = post(&Lab::new(), failure, 1);
        reply.is(502, "upstream_failed");
        assert_eq!(bodies.len(), 1);
    }
}

#[test]
fn the_third_attempt_is_the_last() {
    let (reply, bodies) = post(&Lab::new(), go_away(0), 9);
    reply.is(502, "upstream_failed");
    assert_eq!(bodies.len(), 3);
}
