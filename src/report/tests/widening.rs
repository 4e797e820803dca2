use proptest::collection::vec;

use super::*;

fn widened(old: &Policy, new: &Policy) -> Vec<Finding> {
    super::super::widening::in_profile(&old.profiles()[0], &new.profiles()[0], now())
}

/// Entries have `|` between them, and are for a.x.test unless they name a host.
fn changes(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| {
        let whole = |keys: &str| {
            if keys.contains("host") { keys.into() } else { format!("host = 'a.x.test'; {keys}") }
        };
        let entries: Vec<_> = text.split(" | ").map(whole).collect();
        policy(&entries.iter().map(String::as_str).collect::<Vec<_>>())
    });
    widened(&old, &new).iter().map(|finding| format!("{}: {}", finding.key, finding.detail)).collect()
}

#[test]
fn each_kind_of_widening_is_named_and_its_reverse_is_not() {
    let wildcard = "host = '*.x.test'; wildcard = true";
    for (old, new, expected) in [
        ("", " | host = 'b.test'; mode = 'tcp'", "host: adds b.test mode=tcp"),
        ("", "ports = [443, 80]", "ports: adds port 80"),
        (
            "",
            " | ports = [22]; mode = 'tcp'; addresses = ['10.0.0.0/8']",
            "ports: adds port 22, as for GET /* on port 22, with mode=tcp addresses=10.0.0.0/8",
        ),
        ("methods = ['GET']", "methods = ['GET', 'PUT']", "methods: adds PUT"),
        ("methods = ['HEAD']", "methods = ['GET']", "methods: adds GET"),
        ("paths = ['/a/*']", "paths = ['/a/**']", "paths: adds /a/**"),
        ("mode = 'tunnel'", "mode = 'tcp'", "mode: tcp in place of tunnel"),
        ("websocket = false", "", "websocket: adds"),
        ("expires = 2031-01-01", "expires = 2032-01-01", "expires: 2032"),
        ("expires = 2001-01-01", "", "expires: allows what had expired"),
        ("addresses = ['10.0.0.0/24']", "addresses = ['10.0.0.0/8']", "addresses: adds 10.0.0.0/8"),
        ("", "forward_headers = ['cookie']", "forward_headers: adds cookie"),
        ("api = 'openai'", "", "api: no longer reads"),
        (
            "api = 'openai'",
            "api = 'openai'; provider_tools = ['web_search']",
            "provider_tools: adds web_search",
        ),
        ("max_upload = 1", "max_upload = 2", "max_upload: 2 bytes in place of 1"),
        ("max_response = 1", "", "max_response:"),
        (" | deny host = 'b.test'", "", "deny: no longer denies b.test"),
        ("deny host = 'b.test'", "deny host = '*.b.test'", "deny: no longer denies b.test"),
        (" | paths = ['/admin/**']; max_upload = 0", "", "max_upload:"),
        (&format!("{wildcard} | paths = ['/a']"), wildcard, "paths: adds /**"),
    ] {
        let found = changes(old, new);
        assert!(found.len() == 1 && found[0].starts_with(expected), "{old} to {new}: {found:?}");
        assert_eq!(changes(new, old), [""; 0], "{new} to {old}");
    }
}

#[test]
fn a_widening_that_lies_only_where_two_patterns_overlap_is_found() {
    let broad = "paths = ['/**/*.json']; methods = ['GET', 'PUT']";
    let found = changes(&format!("{broad} | paths = ['/settings/key*']; methods = ['GET']"), broad);
    assert_eq!(found, ["methods: adds PUT, as for PUT /settings/key*.json on port 443"]);
}

#[test]
fn moving_splitting_or_repeating_entries_is_no_change() {
    let old = "host = '*.x.test'; wildcard = true; ports = [80, 443] | host = 'b.test'; paths = ['/a', '/b']";
    let new = "host = 'b.test'; paths = ['/b'] | host = 'B.test.'; paths = ['/a'] | ports = [443, 80] | \
               host = '*.x.test'; wildcard = true; ports = [443, 80]";
    assert_eq!([changes(old, new), changes(new, old)].concat(), [""; 0]);
}

#[test]
fn too_many_paths_to_compare_are_not_passed_as_unchanged() {
    // With the one that goes, each of 500 is paired with each.
    let is_compared = [499, 500].map(|count| {
        let paths: Vec<_> = (0..count).map(|n| format!("/p{n}")).collect();
        !changes("paths = ['/a']", &format!("paths = {paths:?}"))[0].contains("not compared")
    });
    assert_eq!(is_compared, [true, false]);
}

proptest! {
    #![proptest_config(testing::seeded(150))]

    #[test]
    fn whatever_is_newly_granted_is_reported(
        shared in vec(any_entry(), 0..4),
        removed in vec(any_entry(), 0..2),
        added in vec(any_entry(), 0..2),
    ) {
        let load = |entries: &[String]| try_policy(&[&valid(entries)]).unwrap();
        let [old, new] = [removed, added].map(|own| load(&[shared.clone(), own].concat()));
        let findings = widened(&old, &new);
        for text in every_request() {
            let [was, is] = [&old, &new].map(|policy| policy.profiles()[0].decide(&ask(&text), now()));
            let Ok(is) = is else { continue };
            let is_wider = was.ok().is_none_or(|was| {
                is.terms.max_upload > was.terms.max_upload || is.terms.forward_headers.len() > was.terms.forward_headers.len()
            });
            // Entries that tie have the same terms, and either may be cited.
            let cites = |finding: &Finding| new.profiles()[0].entries().any(|entry| {
                entry.terms == is.terms && entry.host == is.host && finding.citation.as_ref() == Some(&entry.citation)
            });
            prop_assert!(!is_wider || findings.iter().any(cites), "{text}: {findings:#?}");
        }
        prop_assert_eq!(widened(&new, &new), []);
    }
}
