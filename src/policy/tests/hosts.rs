use proptest::prelude::*;

use super::*;

#[test]
fn spellings_of_one_host_are_one_value() {
    for (typed, canonical) in [
        ("A.Test.", "a.test"),
        ("BÜCHER.test", "xn--bcher-kva.test"),
        ("XN--BCHER-KVA.test.", "xn--bcher-kva.test"),
        ("ａ。test。", "a.test"),
        ("_srv.a.test", "_srv.a.test"),
        ("[2001:DB8:0::1]", "[2001:db8::1]"),
        ("[::ffff:192.0.2.1]", "192.0.2.1"),
    ] {
        assert_eq!(typed.parse::<Host>().unwrap().to_string(), canonical);
    }
}

#[test]
fn what_is_not_plainly_a_host_and_port_is_refused() {
    let too_long = [format!("{}.test", "l".repeat(64)), "a.".repeat(127) + "b"];
    let texts = [
        "",
        ".",
        "a..test",
        ".a.test",
        "a.test..",
        "a\t.test",
        "a\0.test",
        "a .test",
        "a%2etest",
        "*.a.test",
        "a.test/x",
        "a.test\\b",
        "[b.test]:443",
        "a.test@b.test",
        "[fe80::1%25eth0]",
        "::1",
        "[::1",
        "[::1]x",
        "a.test:",
        "a.test:0",
        "a.test:65536",
        "a.test:+443",
        "a.test:-1",
        "a.test: 443",
        "a.test:443:443",
        "2130706433",
        "127.1",
        "0x7f.1",
        "0177.0.0.1",
        "127.0.0.01",
        "１２７.0.0.1",
        "a.test.1",
        "0",
    ];
    for text in texts.into_iter().chain(too_long.iter().map(String::as_str)) {
        assert!(text.parse::<Authority>().is_err(), "{text:?}");
    }
    assert!(format!("{}.test:65535", "l".repeat(63)).parse::<Authority>().is_ok());
    assert!(("a.".repeat(126) + "b").parse::<Authority>().is_ok());
}

#[test]
fn user_info_is_a_login_unless_it_poses_as_a_host() {
    for login in ["user:pw", "token", "first.last:pw", ":pw"] {
        let text = format!("{login}@a.test");
        assert_eq!(Authority::with_user_info(&text), Ok((Some(login), "a.test".parse().unwrap())));
    }
    for text in ["a.test@b.test", "a.test:443@b.test", "x@y@b.test", "a.test\\@b.test"] {
        assert_eq!(Authority::with_user_info(text), Err(InvalidHost::TwoHosts), "{text}");
    }
}

proptest! {
    #![proptest_config(testing::seeded(3000))]

    #[test]
    fn a_parsed_host_is_printable_and_parses_to_itself(text in r"[a-cA-C0-9x\-._:%@\[\] üß。]{0,12}|\PC{0,8}") {
        if let Ok(authority) = text.parse::<Authority>() {
            let canonical = authority.to_string();
            prop_assert!(canonical.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()));
            prop_assert_eq!(canonical.parse(), Ok(authority));
        }
    }

    #[test]
    fn no_name_is_a_number_that_a_resolver_could_read_as_an_address(text in r"((0x)?[0-9]{1,4}\.?){1,5}") {
        if let Some(name) = text.parse::<Host>().ok().as_ref().and_then(Host::name) {
            let last = name.rsplit('.').next().unwrap();
            prop_assert!(!last.strip_prefix("0x").unwrap_or(last).bytes().all(|byte| byte.is_ascii_digit()));
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    /// Capitals keep a host from the short way, and mean nothing.
    #[test]
    fn a_plain_host_is_read_as_the_url_parser_would_read_it(text in "(xn--|0x|[a-z0-9.-]){1,10}") {
        prop_assert_eq!(text.parse::<Host>().ok(), text.to_uppercase().parse::<Host>().ok());
    }
}
