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
fn eight_levels_are_read_and_ten_are_refused() {
    let wrappers: [fn(&[u8]) -> _; 2] =
        [|bytes| compress(Coding::Gzip, bytes), |bytes| BASE64_STANDARD.encode(bytes).into()];
    for wrap in wrappers {
        let nest = |text: &str, depth| (0..depth).fold(text.into(), |inner: Vec<u8>, _| wrap(&inner));
        assert_eq!(kinds(nest(TOKEN, 8)), ["github_token"]);
        assert_eq!(
            [8, 10].map(|depth| fault(&[], &nest("nothing but some harmless words", depth))),
            [None, Some(Unscannable::TooDeep)]
        );
    }
}

#[test]
fn a_bomb_is_refused_just_past_the_allowance() {
    let member = compress(Coding::Zstd, &vec![0; 1 << 20]);
    assert_eq!(
        [31, 33].map(|mebibytes| fault(&[], &member.repeat(mebibytes))),
        [None, Some(Unscannable::TooLarge)]
    );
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
}
