//! The scanner with its decoders and archives, and what masks a response.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use memchr::memmem;
use serde::de::IgnoredAny;

use super::{Target, each, pieces};
use crate::scan::{self, Coding, Lexicon, Mask, Needles, Pace, Redactor, Screen};

/// Made up, and in two parts, so that no scanner stops at this file.
const TOKEN: &str = concat!("ghp", "_Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7j");
const CODINGS: [Coding; 5] = [Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd, Coding::AwsChunks];

pub const SCAN: Target = Target {
    name: "scan",
    run: scan,
    seeds: || {
        let text = br#"{"url":"postgres:\/\/kim:s3cr%65t99@db\u0041\x41","key":"-----BEGIN PRIVATE KEY-----\nMIIE"}"#;
        let zip = [&b"PK\x03\x04\x14\0\0\0\x08\0"[..], &[0; 16], b"\x01\0\0\0a", &gzip(text)[10..]].concat();
        let (base64, zstd) = (BASE64_STANDARD.encode(&zip), zstd::encode_all(&text[..], 1).unwrap());
        let chunks = b"2;chunk-signature=ab\r\nhi\r\n0\r\n\r\n";
        let (hex, overrun) = (hex::encode(&zstd), b"\x28\xb5\x2f\xfd\x20\x14\xa1\0\0");
        each([&text[..], &gzip(text), &zip, base64.as_bytes(), &zstd, hex.as_bytes(), chunks, overrun])
    },
};
pub const REDACT: Target = Target {
    name: "redact",
    run: redact,
    seeds: || {
        each([
            r#"{"ssn":[1.5,true,"\u00e9"],"to":"kim@example.com +33612345678 \n(212) 555-0123"}"#,
            "4111111111111111",
            r#"[4111111111111111,"DE89 3704 0044 0532 0130 00","made-up-s3cret"]"#,
        ])
    },
};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn paced(bytes: &[u8]) -> impl Iterator<Item = (&[u8], Pace)> {
    pieces(bytes).map(|piece| (piece, Pace::Pause)).chain([(&[][..], Pace::End)])
}

/// What goes on, with each finding overwritten, and whether there was a finding or a fault.
fn screened(bytes: &[u8], declared: &[Coding]) -> (Vec<u8>, bool) {
    let (mut screen, mut sent, mut is_stopped) =
        (Screen::new(Lexicon::default(), declared), Vec::new(), false);
    for (piece, pace) in paced(bytes) {
        let scan = screen.push(piece, pace);
        if scan.fault.is_some() {
            return (sent, true);
        }
        scan.found.iter().for_each(|found| screen.blot(found));
        is_stopped |= !scan.found.is_empty();
        sent.extend(screen.take());
    }
    assert!(sent.len() == bytes.len() && (is_stopped || sent == bytes));
    (sent, is_stopped)
}

/// No bytes that come before a secret can hide it, whichever of the two is encoded.
fn scan(input: &[u8]) {
    let declared = &CODINGS[input.len() % CODINGS.len()..][..1];
    assert!(scan::decode(input, declared, 1000).0.len() <= 1000);
    screened(input, declared);
    withholding_keeps_json_valid(input);

    let before = |secret: &[u8]| [input, b"\n \" ", secret, b"\n"].concat();
    let body = match input.len() % 6 {
        0 => before(TOKEN.as_bytes()),
        1 => before(BASE64_STANDARD.encode(TOKEN).as_bytes()),
        2 => before(TOKEN.replace('_', "%5f").as_bytes()),
        // These have no checksum, so one can take in the start of the next stream and still be whole.
        3 if [b"PK\x03\x04", b"\x28\xb5\x2f\xfd"]
            .iter()
            .any(|magic| memmem::find(input, *magic).is_some()) =>
        {
            return;
        }
        3 => before(&gzip(TOKEN.as_bytes())),
        4 => BASE64_STANDARD.encode(before(TOKEN.as_bytes())).into(),
        _ => gzip(&before(TOKEN.as_bytes())),
    };
    let (sent, is_stopped) = screened(&body, &[]);
    assert!(is_stopped, "{}", body.escape_ascii());
    assert!(!input.len().is_multiple_of(6) || !sent.ends_with(format!("{TOKEN}\n").as_bytes()));
}

/// However bytes are quoted in JSON, the body goes on with its length, and is still JSON.
fn withholding_keeps_json_valid(input: &[u8]) {
    let quoted = [
        String::from_utf8_lossy(input).into(),
        BASE64_STANDARD.encode(input),
        input.escape_ascii().to_string(),
    ];
    let body = serde_json::to_vec(&quoted).unwrap();
    let mut screen = Screen::redacting(Lexicon::default());
    let mut sent = Vec::new();
    for (piece, pace) in paced(&body) {
        let scan = screen.push(piece, pace);
        assert_eq!(scan.fault, None);
        for found in &scan.found {
            screen.blot(found);
        }
        sent.extend(screen.take());
    }
    assert!(sent.len() == body.len() && serde_json::from_slice::<IgnoredAny>(&sent).is_ok());
}

/// The length stays, JSON stays JSON, and a credential does not come back.
fn redact(input: &[u8]) {
    const SECRET: &str = "made-up-s3cret";
    static NEEDLES: LazyLock<Arc<Needles>> = LazyLock::new(|| Needles::new([SECRET]).into());
    let wanted = ["email", "phone", "card", "iban", "secret", "field:ssn"].map(|name| name.parse().unwrap());
    let mut redactor = Redactor::new(&wanted, Lexicon::default());
    if let Ok(shown) =
        paced(input).map(|(piece, pace)| redactor.pass(piece, pace)).collect::<Result<Vec<_>, _>>()
    {
        let (shown, is_json) = (shown.concat(), |text| serde_json::from_slice::<IgnoredAny>(text).is_ok());
        assert!(shown.len() == input.len() && (shown == input || !redactor.masked.is_empty()));
        // A number with nothing round it is masked as text.
        let is_number = !input.iter().any(|byte| b"[{\"".contains(byte));
        assert!(is_json(&shown) || !is_json(input) || is_number, "{}", shown.escape_ascii());
    }
    let mut mask = Mask::new(vec![NEEDLES.clone()]);
    let mut shown: Vec<_> = pieces(input).flat_map(|piece| mask.pass(piece.to_vec().into())).collect();
    shown.extend(mask.pass_last(Default::default()));
    assert!(shown.len() == input.len() && memmem::find(&shown, SECRET.as_bytes()).is_none());
}
