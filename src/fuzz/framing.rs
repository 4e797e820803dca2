//! git's pkt-lines, WebSocket frames and gRPC's envelopes.

use bytes::Bytes;

use super::{Target, each, pieces};
use crate::payload::{Envelopes, Messages, Sieve};
use crate::policy::Refusal;
use crate::proxy::parsers;
use crate::scan::Pace;

pub const GIT: Target = Target {
    name: "git",
    run: git,
    seeds: || {
        let update = format!("{:040} {:040} refs/heads/a\0 report-status side-band-64k\n", 1, 0);
        each([format!("0035shallow {:040}\n{:04x}{update}0000PACK", 1, update.len() + 4)])
    },
};
pub const WEBSOCKET: Target = Target {
    name: "websocket",
    run: websocket,
    seeds: || {
        each([&b"\x01\x82keyshi\x89\x01p\x80\x83KEYSyou"[..], b"\x82\x7e\0\x02ab\x88\x7f\0\0\0\0\0\0\0\0"])
    },
};
pub const GRPC: Target = Target {
    name: "grpc",
    run: grpc,
    seeds: || each([&b"\0\0\0\0\x02hi\x01\0\0\0\0\0\0\0\0\x09cut"[..], b"{}"]),
};

/// Overwrites all that it is shown, so that what went round it stands out.
struct Stars;

impl Sieve for Stars {
    fn pass(&mut self, piece: Bytes, _: Pace) -> Result<Bytes, Refusal> {
        Ok(vec![b'*'; piece.len()].into())
    }
}

/// The same whole and in pieces.
fn sifted<S: Sieve>(input: &[u8], sieve: impl Fn() -> S) -> Option<Vec<u8>> {
    let [whole, cut] = [input.chunks(usize::MAX), pieces(input)].map(|pieces| {
        let mut sieve = sieve();
        let pieces = pieces.map(|piece| (piece, Pace::More)).chain([(&[][..], Pace::End)]);
        let shown = pieces.map(|(piece, pace)| sieve.pass(piece.to_vec().into(), pace).ok());
        shown.collect::<Option<Vec<_>>>().map(|shown| shown.concat())
    });
    assert_eq!(whole, cut);
    whole
}

/// Up to the flush, and what follows that.
fn lines(mut bytes: &[u8]) -> (Vec<&[u8]>, &[u8]) {
    let mut lines = Vec::new();
    while let length @ 1.. = usize::from_str_radix(str::from_utf8(&bytes[..4]).unwrap(), 16).unwrap() {
        lines.push(&bytes.split_off(..length).unwrap()[4..]);
    }
    (lines, &bytes[4..])
}

/// Every line but a `shallow` is an update, the wait ends with the last, and a refusal is made of whole lines.
fn git(input: &[u8]) {
    let mut next = 0;
    let waited = (0..=input.len()).find(|size| parsers::reaches_flush(&input[..*size], &mut next));
    let Some(commands) = parsers::parse_push(input) else { return };
    let (sent, pack) = lines(input);
    assert_eq!(commands.updates.len(), sent.iter().filter(|line| !line.starts_with(b"shallow")).count());
    assert_eq!(waited, Some(input.len() - pack.len()));
    let report = commands.report(|_| "no".into());
    assert!(matches!(lines(&report), (lines, []) if lines.len() > commands.updates.len()));
}

/// What goes on is whole frames, whose every byte of payload has been through the sieve.
fn websocket(input: &[u8]) {
    let Some(shown) = sifted(input, || Messages::new(|_| Some(Stars))) else { return };
    let mut rest = &shown[..];
    while let Some(&[first, second]) = rest.split_off(..2) {
        let wide = rest.split_off(..[0, 2, 8][usize::from(second & 0x7f).saturating_sub(125)]).unwrap();
        let length = wide.iter().map(|byte| usize::from(*byte)).reduce(|length, byte| length << 8 | byte);
        let key = if second < 0x80 { &[0] } else { rest.split_off(..4).unwrap() };
        let payload = rest.split_off(..length.unwrap_or((second & 0x7f).into())).unwrap();
        assert!(
            first & 0x70 == 0 && payload.iter().zip(key.iter().cycle()).all(|(byte, key)| byte ^ key == b'*')
        );
    }
    assert!(rest.is_empty() && shown.len() <= input.len());
}

/// All but the prefixes has been through the sieve.
fn grpc(input: &[u8]) {
    let (mut expected, mut rest) = (Vec::new(), input);
    while let [0 | 1, ..] = rest {
        let prefix = rest.split_off(..rest.len().min(5)).unwrap();
        let length = prefix[1..].try_into().map_or(0, u32::from_be_bytes) as usize;
        expected.extend(prefix);
        expected.extend(rest.split_off(..rest.len().min(length)).unwrap().iter().map(|_| b'*'));
    }
    expected.resize(input.len(), b'*');
    assert_eq!(sifted(input, || Envelopes::new(|_| Ok(Stars))), Some(expected));
}
