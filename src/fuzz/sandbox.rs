//! What comes out of a sandbox: the relay's stream, a socket's address, and bytes for a terminal.

use std::net::SocketAddr;

use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::{Target, each, pieces};
use crate::launcher::parsers::{Access, Screen};
use crate::sandbox::parsers::{from_outside, parse_address};

pub const RELAY: Target = Target {
    name: "relay",
    run: relay,
    seeds: || {
        let frame = |kind: u8, flags: u8, id: u8, payload: &[u8]| {
            [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, id], payload].concat()
        };
        let stream = |id: u8, purpose: &str, data: &str| {
            let head =
                [b"\x83\x86\x84\x01\x01a\0\x07purpose", &[purpose.len() as u8][..], purpose.as_bytes()];
            [frame(1, 4, id, &head.concat()), frame(0, 0, id, data.as_bytes())].concat()
        };
        let streams = [
            stream(1, "null", "\"Started\"\n{\"Network\":\"Resolver\"}\n{\"Ended\":{\"code\":0}}\n"),
            stream(3, r#"{"Stream":"Output"}"#, "words"),
            stream(5, r#"{"Network":"Resolver"}"#, "query"),
        ];
        vec![streams.concat()]
    },
};
pub const SANDBOX: Target = Target {
    name: "sandbox",
    run: |input| [address, terminal, full_screen].iter().for_each(|check| check(input)),
    seeds: || {
        each([&b"\x02\0\0\x50\x7f\0\0\x01"[..], b"\x1b[1;38:5:2mcaf\xc3\xa9\x1b]52;c;eA==\x07\x1b[6n\r\n"])
    },
};

/// The input is HTTP/2's frames. The relay ends when they do, and no report brings more than one descriptor.
fn relay(input: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ((_orders, to_pass), (reported, mut reports)) = (mpsc::unbounded_channel(), mpsc::channel(1000));
    let (mut container, link) = tokio::io::duplex(1 << 20);
    let send = async move {
        let greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
        container.write_all(&[greeting, input].concat()).await.unwrap();
        for _ in 0..5 {
            tokio::task::yield_now().await;
        }
    };
    let _ = runtime.block_on(async { tokio::join!(send, from_outside(link, to_pass, reported)) });
    assert!(std::iter::from_fn(|| reports.try_recv().ok()).all(|(_, descriptors)| descriptors.len() < 2));
}

fn address(input: &[u8]) {
    match parse_address(input) {
        Some(SocketAddr::V4(to)) => {
            assert!([4, 20].iter().any(|at| input[*at..].starts_with(&to.ip().octets())))
        }
        Some(SocketAddr::V6(to)) => {
            assert!(to.ip().to_ipv4_mapped().is_none() && to.ip().octets() == input[8..24])
        }
        None => assert!(input.len() < 8 || !input.starts_with(&(libc::AF_INET as u16).to_ne_bytes())),
    }
}

/// Only colours and cursor movements are left, however it is cut.
fn terminal(input: &[u8]) {
    let mut screen = Screen::new(Access::Lines);
    let shown = String::from_utf8(pieces(input).flat_map(|piece| screen.filter(piece)).collect()).unwrap();
    assert!(!shown.contains(|c: char| c.is_control() && !"\n\r\t\x08\x1b".contains(c)));
    for sequence in shown.split('\x1b').skip(1) {
        let action = sequence.strip_prefix('[').unwrap().trim_start_matches(|c| matches!(c, '0'..=';'));
        assert!(action.starts_with(['m', 'K', 'A', 'B', 'C', 'D', 'G']));
    }
}

/// No string but an OSC is left, nor the clipboard's, and a second pass finds nothing more to drop.
fn full_screen(input: &[u8]) {
    let mut screen = Screen::new(Access::FullScreen);
    let shown: Vec<_> = pieces(input).flat_map(|piece| screen.filter(piece)).collect();
    assert_eq!(Screen::new(Access::FullScreen).filter(&shown), shown);
    let shown = String::from_utf8(shown).unwrap();
    assert!(!["\x1b]52", "\x1bP", "\x1b_", "\u{9d}"].iter().any(|start| shown.contains(start)));
}
