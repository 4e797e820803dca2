use proptest::prelude::*;

use super::*;
use crate::json::Json;

/// The rule that allows it, or the code that refuses it.
fn decide(profile: &Profile, server: &str, feature: Feature, name: &str) -> String {
    let decision = profile.decide_call(&Call::new(&server.into(), "", feature, name), now());
    decision.map_or_else(|refusal| refusal.reason.code().into(), |entry| entry.citation.rule.clone())
}

fn limited(limits: &str) -> impl Fn(&str) -> bool + use<> {
    let profile = profile(&[&format!("tool server = 's'; name = 't'; arguments = {{ {limits} }}")]);
    move |arguments| {
        let arguments = Json::read(arguments.as_bytes()).unwrap();
        let call = Call { arguments, ..Call::new(&"s".into(), "", Feature::Tool, "t") };
        profile.decide_call(&call, now()).is_ok()
    }
}

#[test]
fn a_grant_is_for_one_server_one_feature_and_one_spelling() {
    let profile = profile(&["tool server = 's'; name = ['read', 'find']"]);
    assert_eq!(decide(&profile, "s", Feature::Tool, "find"), "tool s/find");
    assert_eq!(decide(&profile, "other", Feature::Tool, "read"), "tool_not_allowed");
    assert_eq!(decide(&profile, "s", Feature::Prompt, "read"), "tool_not_allowed");
    for name in ["Read", "read ", "read\0", "re\u{200b}ad", "ｒead", "rea", "", "*"] {
        assert_eq!(decide(&profile, "s", Feature::Tool, name), "tool_not_allowed", "{name:?}");
    }
}

#[test]
fn the_closest_resource_grant_decides_in_any_order_and_its_expiry_is_final() {
    let mut grants = [
        "tool server = 's'; resource = 'doc://*'",
        "tool server = 's'; resource = 'doc://old/*'; expires = 2029-01-01",
        "tool server = 's'; resource = 'doc://old/a'",
    ];
    for _ in 0..grants.len() {
        grants.rotate_left(1);
        let profile = profile(&grants);
        let verdicts = ["doc://new/a", "doc://old/b", "doc://old/a", "doc://new/../old/b", "file:///a"]
            .map(|uri| decide(&profile, "s", Feature::Resource, uri));
        let refused = "tool_not_allowed";
        assert_eq!(
            verdicts,
            ["resource s/doc://*", "entry_expired", "resource s/doc://old/a", refused, refused]
        );
    }
}

#[test]
fn each_kind_of_limit_admits_only_its_values() {
    for (limit, admitted, refused) in [
        ("['a', 'b*']", r#""a" "bc" ["a","b"]"#, r#""A" "ab" null [] ["a","c"] [["a"]] {"a":1}"#),
        ("{ min = 1, max = 10 }", "1 10 1e1 2.5", r#"0 -1 10.5 1e2 "5" true null"#),
        ("{ pattern = 'a|b+' }", r#""a" "bb""#, r#""ab" "ca" "a\n" """#),
        ("{ max_length = 2, optional = true }", r#""éé" null []"#, r#""abc" {}"#),
        ("true", "true", "false 1 null"),
        ("false", "false", r#"true "false" [false] 0 null"#),
        ("{ one_of = false, optional = true }", "false null", "[] [false]"),
        ("[]", "null", r#"false "" [] {}"#),
    ] {
        let admits = limited(&format!("x = {limit}"));
        for (values, expected) in [(admitted, true), (refused, false)] {
            for value in values.split(' ') {
                assert_eq!(admits(&format!(r#"{{"x":{value},"free":1}}"#)), expected, "{limit} on {value}");
            }
        }
    }
}

#[test]
fn a_limited_argument_has_one_spelling() {
    let admits = limited("dry_run = true, to.host = { one_of = 'a', optional = true }");
    assert!(admits(r#"{"dry_run":true}"#) && admits(r#"{"dry_run":true,"to":{"host":"a"}}"#));
    assert!(!admits("{}"));
    for more in [
        r#""dryRun":false"#,
        r#""DRY_RUN":false"#,
        r#""dry_run\u0000x":false"#,
        r#""to":{"host":"b"}"#,
        r#""to":{"Host":"b"}"#,
        r#""to":[{"host":"b"}]"#,
        r#""to":"{\"host\":\"b\"}""#,
        r#""to.host":"b""#,
    ] {
        assert!(!admits(&format!(r#"{{"dry_run":true,{more}}}"#)), "{more}");
    }
}

proptest! {
    #![proptest_config(testing::seeded(300))]

    #[test]
    fn a_wildcard_takes_any_path_beneath_it_and_none_that_goes_up(
        before in "([a-z]{1,3}/){0,3}",
        up in r"(\.|%2e|%2E|%252e)\t?(\.|%2e|%252E)",
        after in r"((/|\\|%2f|%5c|;)[a-z]{0,3}){0,2}",
    ) {
        let folder = Wildcard("/data/*".into());
        let [plain, climbing] = ["a..b", &up].map(|step| format!("/data/{before}{step}{after}"));
        prop_assert!(folder.matches(&plain) && !folder.matches(&climbing));
    }

    #[test]
    fn a_number_is_judged_by_its_value_however_it_is_written(number in -30_i64..30, form in 0..3_usize) {
        let digits = [format!("{number}"), format!("{number}.00"), format!("{}e-1", number * 10)];
        let arguments = Json::object([("n", Json::Number(digits[form].as_str().into()))]);
        let limit = Limit { argument: "n".into(), min: Some(-5.0), max: Some(20.0), ..Limit::default() };
        prop_assert_eq!(limit.check(&arguments).is_ok(), (-5..=20).contains(&number));
    }
}

#[test]
fn no_spelling_of_a_resource_gets_the_terms_of_a_broader_grant() {
    let profile = profile(&[
        "tool server = 's'; resource = 'doc://*'",
        "tool server = 's'; resource = 'doc://a/pay'; review = true",
    ]);
    for uri in
        ["doc://a/p%61y", "doc://A/PAY", "doc://a//pay/", "doc://a/./pay", "doc://a/pay?x", "doc://a/p\tay"]
    {
        assert_eq!(decide(&profile, "s", Feature::Resource, uri), "tool_not_allowed", "{uri}");
    }
    assert_eq!(decide(&profile, "s", Feature::Resource, "doc://a/pay"), "resource s/doc://a/pay");
    assert_eq!(decide(&profile, "s", Feature::Resource, "doc://a/payroll"), "resource s/doc://*");
}
