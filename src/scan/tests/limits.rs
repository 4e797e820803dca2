//! What cannot be read is said to be so.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn fault(declared: &[Coding], body: &[u8]) -> Option<Unscannable> {
    let Passage { sent, fault, .. } = pass(&Lexicon::default(), declared, body, &[16 << 10], false);
    assert_eq!(sent.len() == body.len(), fault.is_none());
    fault
}

#[test]
fn broken_compression_is_a_fault_only_where_it_is_declared() {
    for coding in [Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd] {
        let packed = compress(coding, hex::encode(noise(500)).as_bytes());
        assert_eq!(fault(&[coding], &packed), None);
        for broken in [
            &packed[..packed.len() - 1],
            &[&packed[..], b"junk"].concat(),
            b"\xff not packed at all",
            b"\xff",
        ] {
            assert_eq!(
                (fault(&[coding], broken), fault(&[], broken)),
                (Some(Unscannable::Broken), None),
                "{coding:?}"
            );
        }
    }
    assert_eq!(Coding::list([&b"GZIP , identity"[..], b"br"]), Ok(vec![Coding::Gzip, Coding::Brotli]));
    assert_eq!([3, 4].map(|count| Coding::list(vec![&b"gzip"[..]; count]).is_ok()), [true, false]);
    assert_eq!(Coding::list([&b"snappy"[..]]), Err(Unscannable::UnknownCoding));
}

#[test]
fn eight_levels_are_read_and_a_ninth_only_if_it_has_nothing_to_decode() {
    let wrappers: [fn(&[u8]) -> _; 2] =
        [|bytes| compress(Coding::Gzip, bytes), |bytes| BASE64_STANDARD.encode(bytes).into()];
    for wrap in wrappers {
        let nest = |text: &str, depth| (0..depth).fold(text.into(), |inner: Vec<u8>, _| wrap(&inner));
        assert_eq!(kinds(nest(TOKEN, 8)), ["github_token"]);
        for depth in 9..=12 {
            let Scan { found, fault } = Lexicon::default().scan(&nest(TOKEN, depth));
            assert!(!found.is_empty() || fault.is_some(), "{depth}");
        }
        // A long word might be base64.
        for (text, most) in
            [("ThisIsOneLongWordAndQuiteHarmless42", 8), ("nothing but some harmless words", 9)]
        {
            let faults = [most, most + 1].map(|depth| fault(&[], &nest(text, depth)));
            assert_eq!(faults, [None, Some(Unscannable::TooDeep)], "{text}");
        }
    }
}

#[test]
fn a_bomb_is_refused_just_past_the_allowance() {
    let member = compress(Coding::Zstd, &vec![b'.'; 1 << 20]);
    assert_eq!(
        [31, 33].map(|mebibytes| fault(&[], &member.repeat(mebibytes))),
        [None, Some(Unscannable::TooLarge)]
    );
}

#[test]
fn each_byte_adds_a_hundred_to_the_allowance() {
    let (size, allowed) = (60_000, (32 << 20) + 100 * 60_000);
    // Each step of the work costs a little too.
    let faults = [allowed - allowed / 100, allowed + 1].map(|expanded| {
        let mut body = compress(Coding::Zstd, &vec![b'.'; expanded]);
        body.resize(size, b' ');
        Lexicon::default().scan(&body).fault
    });
    assert_eq!(faults, [None, Some(Unscannable::TooLarge)]);
}

#[test]
fn what_would_take_too_much_memory_or_a_key_is_refused() {
    let frame = |window_log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 1, 0, 0];
    assert_eq!([23, 24].map(|log| fault(&[], &frame(log))), [None, Some(Unscannable::TooWide)]);
    assert_eq!(
        [(0, 0), (1, 8), (0, 12)].map(|(flags, method)| fault(&[], &zip(flags, method, b"data"))),
        [None, Some(Unscannable::Sealed), Some(Unscannable::Sealed)]
    );
    let empty_blocks = [&b"x\x01"[..], &b"\0\0\0\xff\xff".repeat(900_000)].concat();
    assert_eq!(fault(&[], &empty_blocks), Some(Unscannable::Undecided));
    let held = |size| Screen::new(Lexicon::default(), &[]).push(&empty_blocks[..size], Pace::Pause).fault;
    assert_eq!([4 << 20, (4 << 20) + 1].map(held), [None, Some(Unscannable::Undecided)]);
}

#[test]
fn one_scan_keeps_at_most_100_000_findings() {
    let faults =
        [100_000, 100_001].map(|count| Lexicon::default().scan(&b"redis://:k9@ ".repeat(count)).fault);
    assert_eq!(faults, [None, Some(Unscannable::TooManyFindings)]);
}

#[test]
fn a_line_of_aws_chunked_has_4_kib_however_it_is_cut() {
    for sizes in [&[][..], &[1000]] {
        let faults = [4096, 4097].map(|size| {
            let body = format!("2;{}\r\nhi\r\n0\r\n\r\n", ",".repeat(size - 4));
            pass(&Lexicon::default(), &[Coding::AwsChunks], body.as_bytes(), sizes, false).fault
        });
        assert_eq!(faults, [None, Some(Unscannable::Broken)], "{sizes:?}");
    }
}

#[test]
fn a_match_of_4_kib_is_found_where_the_stream_is_cut() {
    let pattern = (Label { kind: "pattern", name: None }, "BEGINx+END".parse().unwrap());
    let lexicon = Lexicon::new(vec![Catalog::new([], vec![pattern]).into()]);
    let is_found = [4096, 4098].map(|size| {
        let text = format!("BEGIN{}END", "x".repeat(size - 8));
        !pass(&lexicon, &[], text.as_bytes(), &[size - 1], false).found.is_empty()
    });
    assert_eq!(is_found, [true, false]);
}

#[test]
fn a_longer_private_key_is_found_but_only_16_kib_of_it_are_masked() {
    let begin = concat!("-----BEGIN PRIVATE", " KEY-----\n");
    let left = [16 << 10, (16 << 10) + 1].map(|size| {
        let key = format!("{begin}{}\n-----END", &"Zq7".repeat(size)[..size - begin.len()]);
        let Passage { sent, found, .. } = pass(&Lexicon::default(), &[], key.as_bytes(), &[1000], true);
        assert!(!found.is_empty());
        sent[begin.len()..size].iter().filter(|byte| **byte != b'*').count()
    });
    assert_eq!(left, [0, 1]);
}
