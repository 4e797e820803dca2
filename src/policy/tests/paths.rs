use proptest::prelude::*;

use super::*;
use crate::policy::glob::{self, Token};

const REFUSED: &str = "path_not_allowed";

#[test]
fn stars_match_one_segment_or_many() {
    for (pattern, matching, other) in [
        (
            "/pub/**",
            "/pub /pub/ /pub/a /pub/a/b /%70ub/a /pub/@s%2fp /pub//a /pub/a;v=1",
            "/ /public /x/pub /PUB/a",
        ),
        (
            "/v1/*/keys",
            "/v1/a/keys /v1/a%20b/keys",
            "/v1/keys /v1//keys /v1/a/b/keys /v1/a%2fb/keys /v1/a/keys/x",
        ),
        ("/six-*.whl", "/six-1.16.whl /six-.whl", "/six.whl /six-1/x.whl"),
        ("/**/info", "/info /a/b/info", "/a/info/b"),
        ("/@s%2fp", "/@s%2Fp /@s/p", "/@s/q"),
        ("/", "/", "/a"),
    ] {
        let profile = profile(&[&format!("host = 'a.test'; paths = ['{pattern}']")]);
        let verdict = |path| verdict(&profile, request(&format!("a.test{path}")));
        matching.split(' ').for_each(|path| assert_ne!(verdict(path), REFUSED, "{pattern} {path}"));
        other.split(' ').for_each(|path| assert_eq!(verdict(path), REFUSED, "{pattern} {path}"));
    }
}

#[test]
fn no_spelling_climbs_out_of_a_path() {
    let profile = profile(&["host = 'a.test'; paths = ['/pub/**']", "host = 'b.test'"]);
    let climbs = "../x %2e%2e/x .%2E/x ..;p/x ..%2fx ..%5cx ..\\x a%2f..%2f..%2fx %252e%252e/x ..%3bp/x ..%20/x \
                  .../x .. ..%00/x %c0%ae%c0%ae/x %u002e%u002e/x %2";
    for climb in climbs.split_whitespace() {
        assert_verdicts(&profile, &[(&format!("a.test/pub/{climb}"), REFUSED)]);
        assert_verdicts(&profile, &[(&format!("b.test/pub/{climb}"), "b.test:443")]);
    }
    let longest = format!("a.test/pub/{}", "x".repeat(8 * 1024 - 5));
    assert_verdicts(&profile, &[(&longest, "a.test:443 /pub/**"), (&format!("{longest}x"), REFUSED)]);
    assert_verdicts(&profile, &[("a.test/pub/..a/b..", "a.test:443 /pub/**")]);
}

#[test]
fn no_spelling_slips_from_a_narrow_entry_to_a_broad_one() {
    let profile = profile(&[
        "host = 'a.test'",
        "host = 'a.test'; paths = ['/admin/**', '/r/*/key']; methods = ['GET']",
    ]);
    let narrow = "a.test:443 GET /admin/**,/r/*/key";
    assert_verdicts(&profile, &[("a.test/%61dmin/x", narrow), ("POST a.test/other", "a.test:443")]);
    let spellings = "/admin /%61dmin/x //admin/x /./admin/x /admin;x/y /admin%2fx /ADMIN/x /%2561dmin/x /admin\\x \
                     /r/a/key/ /r/a%2fb/KEY";
    for path in spellings.split_whitespace() {
        assert_verdicts(&profile, &[(&format!("POST a.test{path}"), "method_not_allowed")]);
    }
    assert_verdicts(&profile, &[("a.test//admin/x", REFUSED)]);
}

fn tokens(text: &str) -> Vec<Token<u8>> {
    text.bytes().map(|byte| if byte == b'*' { Token::Any } else { Token::One(byte) }).collect()
}

fn matches_by_recursion(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => (0..=text.len()).any(|skip| matches_by_recursion(rest, &text[skip..])),
        Some((first, rest)) => text.first() == Some(first) && matches_by_recursion(rest, &text[1..]),
    }
}

proptest! {
    #![proptest_config(testing::seeded(2000))]

    #[test]
    fn matching_agrees_with_the_obvious_algorithm(pattern in "[ab*]{0,6}", text in "[ab]{0,8}") {
        let expected = matches_by_recursion(pattern.as_bytes(), text.as_bytes());
        prop_assert_eq!(glob::matches(&tokens(&pattern), text.as_bytes(), u8::eq), expected);
    }

    #[test]
    fn patterns_overlap_exactly_when_a_text_matches_both(left in "[ab*]{0,4}", right in "[ab*]{0,4}") {
        let mut texts = (0..=6).flat_map(|size| (0..1 << size).map(move |bits| (0..size).map(|bit| b"ab"[bits >> bit & 1]).collect::<Vec<_>>()));
        let has_witness = texts.any(|text| [&left, &right].iter().all(|pattern| matches_by_recursion(pattern.as_bytes(), &text)));
        prop_assert_eq!(glob::overlap(&tokens(&left), &tokens(&right), u8::eq), has_witness);
    }

    #[test]
    fn an_allowed_path_stays_inside_when_a_server_decodes_and_resolves_it(
        pieces in prop::collection::vec(prop::sample::select(vec!["/", "/", ".", "..", "%2e", "%2f", "%5c", "\\", ";", "x"]), 0..8),
    ) {
        static PROFILE: std::sync::LazyLock<Arc<Profile>> = std::sync::LazyLock::new(|| profile(&["host = 'a.test'; paths = ['/pub/**']"]));
        let path = format!("/pub/{}", pieces.concat());
        if verdict(&PROFILE, request(&format!("a.test{path}"))) != REFUSED {
            let decoded = percent_encoding::percent_decode_str(&path).decode_utf8().unwrap();
            let resolved = url::Url::parse(&format!("http://a.test{decoded}")).unwrap();
            prop_assert!(resolved.path().starts_with("/pub/"), "{path} is {resolved}");
        }
    }
}
