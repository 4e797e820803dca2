use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::values::parse_size;
use super::*;
use crate::policy::Ask;
use crate::testing::{self, allowlist, load};

/// Each as "file:line key: message", without the folder.
fn problems(files: &[(&str, &[u8])]) -> Vec<String> {
    let found = load(files).map_or_else(|problems| problems.0, |config| config.warnings);
    let describe = |problem: &Problem| {
        let place = problem.place.to_string();
        let name = place.rsplit('/').next().unwrap();
        format!("{name}{}", &problem.to_string()[place.len()..])
    };
    found.iter().map(describe).collect()
}

fn problems_of(entries: &[&str]) -> Vec<String> {
    problems(&[("allow.toml", allowlist(entries).as_bytes())])
}

fn lookup(config: &Config, host: &str) -> Option<&'static str> {
    let ask = Ask::Lookup(host.parse().unwrap(), "A");
    config.policy.profiles()[0].decide(&ask, Timestamp::now()).err().map(|refusal| refusal.reason.code())
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_mistake_is_reported_at_once_with_file_line_and_key() {
    let text = "[[allow]]\nhost = 'a.test'\nprots = [443]\n\n[[allow]]\nhost = 'b test'\nowner = ' '\nreason = 'r'\n\
                ports = [\n  443,\n  70000,\n]\n[[grant]]\n";
    let config = b"allowlists = ['allow.toml', 'gone.toml']\nlisten = ':3128'\n[audit]\nretain = 400\n";
    let found = problems(&[("allow.toml", text.as_bytes()), ("egressd.toml", config)]);
    let expected = [
        "allow.toml:1: error: owner: is required",
        "allow.toml:1: error: reason: is required",
        "allow.toml:3: error: prots: unknown key; did you mean `ports`?",
        "allow.toml:6: error: host: \"b test\"",
        "allow.toml:7: error: owner: must be some text",
        "allow.toml:11: error: ports: \"70000\" is not a port",
        "allow.toml:13: error: grant: unknown key",
        "egressd.toml:1: error: allowlists: cannot read",
        "egressd.toml:2: error: listen:",
        "egressd.toml:4: error: retain: \"400\" is not a duration",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    found.iter().zip(expected).for_each(|(found, start)| assert!(found.starts_with(start), "{found}"));
}

#[test]
fn a_bad_grant_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("", "needs one of `name`"),
        ("name = 'a'; prompt = 'a'", "needs one of `name`"),
        ("name = []", "would grant nothing"),
        ("name = 'get_*'", "exact names"),
        ("name = 'a\u{200b}'", "cannot be seen"),
        ("request = 'ping'", "not sampling, elicitation or roots"),
        ("name = 'a'; sha256 = 'abc'", "64 hex digits"),
        (&format!("name = ['a', 'b']; sha256 = '{}'", "0".repeat(64)), "pins one tool"),
        ("name = 'a'; on_secret = 'redact'", "as it was judged"),
        ("name = 'a'; reveiw = true", "did you mean `review`"),
        ("resource = 'a'; arguments = { x = 1 }", "a resource has none"),
        ("name = 'a'; arguments = { x = {} }", "limits nothing"),
        ("name = 'a'; arguments = { x = { optional = true } }", "needs a limit"),
        ("name = 'a'; arguments = { x = { min = 2, max = 1 } }", "no value would do"),
        ("name = 'a'; arguments = { x = { max = 'many' } }", "not a number"),
        ("name = 'a'; arguments = { x = { pattern = 'a)|(b' } }", "no regular expression"),
        ("name = 'a'; arguments = { x = { max = 1, mni = 0 } }", "unknown key"),
    ] {
        let found = problems_of(&[&format!("tool server = 's'; {keys}")]).join("\n");
        assert!(found.contains("error") && found.contains(cause), "{keys}: {found}");
    }
    for (entries, cause) in [
        (&["tool name = 'a'"][..], "server: is required"),
        (&["tool server = '../s'; name = 'a'"], "a server's name"),
        (&["tool server = 's'; name = 'a'", "tool server = 's'; name = 'a'; review = true"], "other terms"),
        (&["host = 'a.test'; mcp = 's'; mode = 'tunnel'"], "error: mcp"),
        (&["host = 'a.test'; mcp = 's'; review = true"], "does not go with `mcp`"),
        (&["host = 'a.test'; mcp = 's'; paths = ['/mcp']", "host = 'a.test'"], "round the tool gate"),
    ] {
        let found = problems_of(entries).join("\n");
        assert!(found.contains(cause), "{entries:?}: {found}");
    }
}

#[test]
fn a_bad_tool_server_is_refused_with_its_cause() {
    for (text, cause) in [
        ("[mcp.s]", "command: is required"),
        ("[mcp.'a b']\ncommand = ['x']", "a server's name"),
        ("[mcp.s]\ncommand = ['x']\nprofile = 'gone'", "no [profiles.gone]"),
        ("[mcp.s]\ncommand = ['x']\nwritable = true", "is for a `workspace`"),
        ("[mcp.s]\ncommand = ['x']\nmemory = 'lots'", "error: memory"),
        ("tool_budget = -1", "error: tool_budget"),
    ] {
        let found = problems(&[("egressd.toml", text.as_bytes())]).join("\n");
        assert!(found.contains(cause), "{text}: {found}");
    }
}

#[test]
fn a_bad_entry_is_refused_with_its_cause() {
    for (keys, cause) in [
        ("ports = [443]", "host: is required"),
        ("host = '*.a.test'", "wildcard = true"),
        ("host = 'a.test'; wildcard = true", "needs a host such as"),
        ("host = '*.co.uk'; wildcard = true", "anyone can register"),
        ("host = '*'; wildcard = true", "only wildcard"),
        ("host = '.a.test'", "only wildcard"),
        ("host = 'https://a.test/v1'", "`paths`"),
        ("host = 'ftp://a.test'", "http or https"),
        ("host = 'https://u:pw@a.test'", "user name or password"),
        ("host = '127.1'", "four decimal numbers"),
        ("host = 'a.test:8443'; ports = [443]", "leaves out port 8443"),
        ("host = ['a.test']", "one value"),
        ("host = 'a.test'; methods = []", "is empty"),
        ("host = 'a.test'; paths = []", "is empty"),
        ("host = 'a.test'; methods = ['GET, POST']", "one by one"),
        ("host = 'a.test'; paths = ['v1/**']", "does not start with /"),
        ("host = 'a.test'; paths = ['/v1**']", "whole segment"),
        ("host = 'a.test'; paths = ['/a?b=c']", "query"),
        ("host = 'a.test'; mode = 'tunnel'; paths = ['/a']", "cannot enforce"),
        ("host = 'a.test'; mode = 'tcp'; forward_headers = ['cookie']", "cannot enforce"),
        ("host = 'a.test'; expires = '01/02/2027'", "year, month, day"),
        ("host = 'a.test'; max_upload = -1", "not a size"),
        ("host = 'a.test'; addresses = ['10.0.0.0/33']", "not an IP address"),
        ("host = “a.test”", "curly quotes"),
        ("deny category = 'x'", "either `host` or `list`"),
        ("deny list = 'gone.txt'", "cannot read"),
    ] {
        let found = problems_of(&[keys]);
        assert!(
            matches!(&found[..], [only] if only.contains("error") && only.contains(cause)),
            "{keys}: {found:?}"
        );
    }
    assert!(problems(&[("allow.toml", b"[allow]\nhost = 'a.test'")])[0].contains("double brackets"));
    assert!(problems(&[("allow.toml", b"\n# caf\xe9")])[0].contains("line 2 is not UTF-8"));
}

#[test]
fn entries_that_only_order_could_choose_between_are_refused() {
    let count = |a: &str, b: &str| {
        problems_of(&[&format!("host = 'a.test'; {a}"), &format!("host = 'A.test'; {b}")]).len()
    };
    assert_eq!(count("max_upload = 1", "max_upload = 2"), 1);
    assert_eq!(count("mode = 'tunnel'", "paths = ['/x']"), 1);
    assert_eq!(count("methods = ['GET']", "methods = ['HEAD', 'PUT']"), 1);
    assert_eq!(count("paths = ['/a/*/c']; max_upload = 1", "paths = ['/a/b/*']"), 1);
    assert_eq!(count("paths = ['/**']; max_upload = 1", ""), 1);

    assert_eq!(count("owner = 'one team'", "owner = 'another'"), 0);
    assert_eq!(count("methods = ['GET', 'PUT']", "methods = ['put', 'get']"), 0);
    assert_eq!(count("methods = ['GET']", "methods = ['POST']; max_upload = 1"), 0);
    assert_eq!(count("paths = ['/a/**']; max_upload = 1", "paths = ['/b/**']"), 0);
    assert_eq!(count("mode = 'tcp'; ports = [22]", ""), 0);
}

#[test]
fn an_entry_that_cannot_work_or_is_very_wide_gets_a_warning() {
    for keys in [
        "host = 'a.test'; expires = 2001-01-01",
        "host = 'dns.google'",
        "host = '10.0.0.1'",
        "host = 'a.test'; ports = [853]",
        "host = '*.github.io'; wildcard = true",
    ] {
        let found = problems_of(&[keys]);
        assert!(matches!(&found[..], [only] if only.contains("warning")), "{keys}: {found:?}");
    }
}

#[test]
fn a_file_as_people_type_and_save_it_reads_like_a_clean_one() {
    let clean = allowlist(&[
        "host = 'xn--bcher-kva.test'; ports = [8443]; methods = ['GET']; expires = 2099-03-01; max_upload = 10485760",
    ]);
    let typed = allowlist(&[
        "host = ' HTTPS://Bücher.Test.:8443/ '; methods = ' get'; expires = '2099-03-01'; max_upload = '10 mib'; mode = 'Inspect'",
    ]);
    let read = |bytes: &[u8]| {
        let config = load(&[("allow.toml", bytes)]).unwrap_or_else(|problems| panic!("{problems}"));
        let entry = config.policy.profiles()[0].entries().next().unwrap().clone();
        (entry.citation.rule.clone(), entry.terms.clone())
    };
    let windows = format!("\u{feff}{}", typed.replace('\n', " \r\n"));
    let saved = [
        typed.replace('\n', "\r").into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.into(),
    ];
    saved.iter().for_each(|bytes: &Vec<u8>| assert_eq!(read(bytes), read(clean.as_bytes())));
    assert_eq!(read(allowlist(&["host = 'http://a.test'"]).as_bytes()).0, "a.test:80");
    assert_eq!(read(allowlist(&["host = '2600::1'"]).as_bytes()).0, "[2600::1]:443");
}

#[test]
fn sizes_and_durations_take_the_usual_units() {
    let sizes = ["10MB", "10 MiB", "1.5kib", "4096", "7 b", "2G"].map(|text| parse_size(text).unwrap());
    assert_eq!(sizes, [10_000_000, 10 << 20, 1536, 4096, 7, 2_000_000_000]);
    assert!(
        ["", "MB", "1,5MB", "1.5", "10 parsecs", "9999999TiB"].iter().all(|text| parse_size(text).is_err())
    );
    let seconds = ["30s", "15 m", "1.5H", "400d", "2 weeks"].map(|text| parse_duration(text).unwrap());
    assert_eq!(seconds, [30, 900, 5400, 400 * 86_400, 14 * 86_400].map(Duration::from_secs));
    assert!(["30", "0s", "-1s", "1 moon"].iter().all(|text| parse_duration(text).is_err()));
}

#[test]
fn deny_lists_come_plain_or_as_hosts_files() {
    let entries = allowlist(&[
        "host = '*.a.test'; wildcard = true",
        "host = 'printer.local'",
        "deny list = 'social.txt'; category = 'Social'",
        "deny list = 'lists/doh.txt'; category = 'doh'",
    ]);
    let social = "\u{feff}# A title\r\n127.0.0.1 localhost local\r\n::1 ip6-loopback\r\nfe80::1%lo0 localhost\r\n\
        0.0.0.0 0.0.0.0\r\n0.0.0.0\tone.a.test TWO.a.test # why\r\n\r\n  three.a.test.  \r\n.four.a.test\r\n\
        ||five.a.test^\r\n\"six.a.test\",,\r\n! note\r\nhttps://seven.a.test/";
    let files = [
        ("allow.toml", entries.as_bytes()),
        ("social.txt", social.as_bytes()),
        ("lists/doh.txt", b"full:r.a.test"),
    ];
    let config = load(&files).unwrap_or_else(|problems| panic!("{problems}"));
    for name in ["one", "two", "www.three", "four", "five", "six", "seven"] {
        assert_eq!(lookup(&config, &format!("{name}.a.test")), Some("host_denied"), "{name}");
    }
    assert_eq!(lookup(&config, "r.a.test"), Some("doh_blocked"));
    assert_eq!((lookup(&config, "eight.a.test"), lookup(&config, "printer.local")), (None, None));

    let found = problems(&[files[0], ("social.txt", b"ok.test\nSocial sites\nbad..test"), files[2]]);
    assert!(
        found[0].starts_with("social.txt:2: error") && found[1].starts_with("social.txt:3: error"),
        "{found:?}"
    );
}

#[test]
fn an_emptied_deny_list_is_an_error() {
    let entries = allowlist(&["deny list = 'social.txt'"]);
    let found = problems(&[("allow.toml", entries.as_bytes()), ("social.txt", b"# nothing\n")]);
    assert!(found[0].starts_with("allow.toml:4: error: list:") && found[0].contains("no hosts"), "{found:?}");
}

#[test]
fn a_key_that_is_also_a_flag_is_blamed_in_its_file() {
    let text = "profile = 'gone'\nupstream_ca =\u{a0}'gone.pem'\n[tls]\ncert = 'ca.pem'\nkey = 'ca.key'\n\
                [profiles.a]\nallow_address = '10.0.0.1'";
    let found = problems(&[("egressd.toml", text.as_bytes())]);
    let places: Vec<_> =
        found.iter().map(|problem| problem.split(": ").take(3).collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "1 error profile",
        "2 error upstream_ca",
        "4 error cert",
        "5 warning key",
        "7 warning allow_address",
    ];
    assert_eq!(places, expected.map(|place| format!("egressd.toml:{place}")));
}

#[test]
fn a_folder_gives_its_visible_toml_files() {
    let [a, b] = ["host = 'a.test'", "host = 'b.test'"].map(|keys| allowlist(&[keys]));
    let files: [(_, &[u8]); 5] = [
        ("egressd.toml", b"allowlist = 'lists'"),
        ("lists/a.toml", a.as_bytes()),
        ("lists/B.TOML", b.as_bytes()),
        ("lists/.#a.toml", b"an editor's lock"),
        ("lists/README.md", b"words"),
    ];
    let config = load(&files).unwrap_or_else(|problems| panic!("{problems}"));
    assert_eq!((lookup(&config, "a.test"), lookup(&config, "b.test")), (None, None));
}

#[test]
fn a_client_gets_the_profile_of_the_longest_range_or_none() {
    let text = b"[profiles.wide]\nclients = ['10.0.0.0/8']\n[profiles.narrow]\nclients = ['10.1.0.0/16', 'fd00::/8']";
    let profiles_with = |flags: Flags| {
        let config = testing::load_in(tempfile::tempdir().unwrap().path(), &[("egressd.toml", text)], flags);
        let policy = config.unwrap_or_else(|problems| panic!("{problems}")).policy;
        let clients = ["10.2.0.1", "::ffff:10.1.0.1", "fd00::1", "127.0.0.1", "192.0.2.1"];
        let name =
            |client: &str| policy.profile_for_client(client.parse().unwrap()).map(|p| p.name().to_string());
        clients.map(|client| name(client).unwrap_or("-".into())).join(" ")
    };
    let mut flags = Flags::default();
    assert_eq!(profiles_with(flags.clone()), "wide narrow narrow - -");
    flags.policy.allow = vec!["a.test".into()];
    assert_eq!(profiles_with(flags.clone()), "wide narrow narrow default -");
    flags.listen.clients = vec!["192.0.2.0/24".parse().unwrap()];
    assert_eq!(profiles_with(flags), "wide narrow narrow - default");

    let shared = b"[profiles.a]\nclients = ['10.0.0.0/8']\n[profiles.b]\nclients = ['10.9.9.9/8']";
    assert!(problems(&[("egressd.toml", shared)])[0].contains("given to both a and b"));
}

proptest! {
    #![proptest_config(testing::seeded(300))]

    #[test]
    fn a_damaged_allowlist_is_refused_or_loaded_but_never_wider(at in 0..200_usize, cut in 0..4_usize, junk in r#"[\PC\n"'\[\]=]{0,3}"#) {
        let mut text = allowlist(&["host = 'a.test'; ports = [443]; paths = ['/a/*']; expires = 2099-01-01; max_upload = '1MB'"]);
        let at = at % text.len();
        text.replace_range(at..text.len().min(at + cut), &junk);
        match load(&[("allow.toml", text.as_bytes())]) {
            Ok(config) => prop_assert!(lookup(&config, "other.test").is_some() && lookup(&config, "x.a.test").is_some()),
            Err(problems) => prop_assert!(problems.0.iter().all(|problem| problem.place.line.is_some())),
        }
    }
}

#[test]
fn a_long_allowlist_keeps_its_owner_and_its_line_numbers_from_piece_to_piece() {
    let entries: String =
        (0..3000).map(|n| format!("[[allow]]\nhost = 'h{n}.test'\nreason = 'r'\n")).collect();
    let text = format!("owner = 'kim'\n{entries}");
    let config = load(&[("allow.toml", text.as_bytes())]).unwrap();
    let profile = &config.policy.profiles()[0];
    let last = &profile.entries_for(&"h2999.test".parse().unwrap())[0].citation;
    assert_eq!((profile.entries().count(), last.owner.as_deref()), (3000, Some("kim")));
    assert!(last.source.ends_with("allow.toml:8999"), "{}", last.source);

    let found = problems(&[("allow.toml", format!("{text}mode = “tcp”\n").as_bytes())]);
    assert!(
        found.len() == 1
            && found[0].starts_with("allow.toml:9002: error: mode")
            && found[0].contains("curly"),
        "{found:?}"
    );
    let quoted = format!("[[deny]]\nhost = 'a.test'\nreason = '''\n{entries}'''");
    assert_eq!(load(&[("allow.toml", quoted.as_bytes())]).unwrap().policy.profiles()[0].entries().count(), 0);
}

#[test]
fn top_level_limits_and_capture_hold_for_each_profile_that_sets_none() {
    let text = b"upload_budget = '1kB'\ncapture = '2kB'\nrate = '5/s'\n[profiles.a]\n[profiles.b]\nupload_budget = '3kB'";
    let policy = load(&[("egressd.toml", text)]).unwrap_or_else(|problems| panic!("{problems}")).policy;
    for (name, budget) in [("a", 1000), ("b", 3000)] {
        let profile = policy.profile(name).unwrap();
        assert_eq!(profile.ration.upload_budget, Some(budget));
        assert_eq!(profile.oversight.capture, Some(2000));
        assert!(profile.ration.rate.is_some());
    }
}

#[test]
fn a_top_level_key_that_reaches_no_named_profile_is_pointed_at() {
    let found = problems(&[("egressd.toml", b"enforce = true\n[profiles.a]")]);
    assert!(matches!(&found[..], [only] if only.starts_with("egressd.toml:1: error: enforce:")), "{found:?}");

    let denies = allowlist(&["deny host = 'b.test'"]);
    for (own_keys, warnings) in [("", 1), ("allowlists = ['deny.toml']", 0)] {
        let config = format!("allowlists = ['deny.toml']\n[profiles.a]\nallow = ['a.test']\n{own_keys}");
        let found = problems(&[("egressd.toml", config.as_bytes()), ("deny.toml", denies.as_bytes())]);
        assert_eq!(found.len(), warnings, "{found:?}");
        assert!(found.iter().all(|warning| warning.contains("only for profile default")), "{found:?}");
    }
}

#[test]
fn a_path_that_is_written_as_a_template_gets_a_warning() {
    for path in ["/t/{id}", "/t/{id}.json", "/t/:id", "/t/<int:id>", "/t/.*", "/t/[0-9]+", "/(a|b)/x"] {
        for keys in ["host = 'a.test'", "deny host = 'a.test'; quiet = true"] {
            let found = problems_of(&[&format!("{keys}; paths = ['{path}']")]);
            assert!(matches!(&found[..], [only] if only.contains("warning: paths:")), "{path}: {found:?}");
        }
    }
    let literal = "paths = ['/m/*:generate', '/$batch', '/People(1)', '/report.*', '/:x:/s', '/%7Bid%7D']";
    assert_eq!(problems_of(&[&format!("host = 'a.test'; {literal}")]), [""; 0]);
}

#[test]
fn an_emptied_or_misnamed_deny_file_is_named() {
    let allows = allowlist(&["host = 'a.test'"]);
    let denies = allowlist(&["deny host = 'b.test'"]);
    for (name, content, is_named) in [
        ("lists/deny.toml", "", true),
        ("lists/deny.toml", "owner = 'kim'\n# The export failed.", true),
        ("lists/deny.tml", &denies, true),
        ("lists/deny.toml.txt", &denies, true),
        ("lists/security/deny.toml", &denies, true),
        ("lists/team.toml~", &denies, false),
        ("lists/README.md", &denies, false),
    ] {
        let found = problems(&[
            ("egressd.toml", b"allowlists = ['lists']"),
            ("lists/team.toml", allows.as_bytes()),
            (name, content.as_bytes()),
        ]);
        assert_eq!(found.len(), usize::from(is_named), "{name}: {found:?}");
        assert!(found.iter().all(|warning| warning.contains(name)), "{found:?}");
    }
    assert_eq!(problems(&[("allow.toml", b"")]), [""; 0]);
}

#[test]
fn a_server_that_the_launcher_would_refuse_fails_the_check_but_stops_no_gateway() {
    let checked = |keys: &str| {
        let text = format!("[mcp.s]\ncommand = ['x']\n{keys}");
        let config =
            load(&[("egressd.toml", text.as_bytes())]).unwrap_or_else(|problems| panic!("{problems}"));
        Problems::refuse_defects(config.warnings).map_err(|problems| problems.to_string())
    };
    for (keys, cause) in [
        ("memory = 512", "at least 16MiB"),
        ("scratch = 1", "at least 64KiB"),
        ("cpus = 0", "from 0.01"),
        ("pids = 2000000", "error: pids"),
        ("mount = '/tmp:/data'", "keeps its path"),
        ("env = '=hunter2'", "the name is empty"),
        ("runtime = 'dokcer'", "needs an `image`"),
        ("runtime = 'bwrap'\nimage = 'x'", "runs no image"),
        ("secret = 'KEY=hunter2'", "never a value"),
        ("secret = 'KEY@a.test/v1'", "after the @"),
    ] {
        let fault = checked(keys).unwrap_err();
        assert!(fault.contains(cause) && !fault.contains("hunter2"), "{keys}: {fault}");
    }
    let sound = "memory = '64MiB'\nmount = '/tmp:rw'\nruntime = 'gvisor'\nsecret = ['A', 'B@a.test/bot{}']";
    assert_eq!(checked(sound), Ok(Vec::new()));
}

#[test]
fn a_no_break_space_is_kept_inside_quotes_and_is_a_space_outside_them() {
    let text = "[mcp.s]\n~command~=~['a~b',~\"c~\"]~#~Pasted\nmemory = '64~MiB'".replace('~', "\u{a0}");
    let config = load(&[("egressd.toml", text.as_bytes())]).unwrap_or_else(|problems| panic!("{problems}"));
    assert_eq!(config.policy.servers.values().next().unwrap().command, ["a\u{a0}b", "c\u{a0}"]);
}

#[test]
fn a_url_in_a_deny_list_denies_its_host() {
    let entries = allowlist(&["host = '*.a.test'; wildcard = true", "deny list = 'urls.txt'"]);
    let urls = b"https://one.a.test/x.exe\n\"http://two.a.test:8080/?a=1,2\",,\n;https://three.a.test/x";
    let config = load(&[("allow.toml", entries.as_bytes()), ("urls.txt", urls)]).unwrap();
    let verdicts = ["one", "two", "three"].map(|name| lookup(&config, &format!("{name}.a.test")));
    assert_eq!(verdicts, [Some("host_denied"), Some("host_denied"), None]);
    assert!(matches!(&config.warnings[..], [only] if only.message.contains("whole host")));
    for line in ["10.0.0.0/8", "https://one.a.test/x,two.a.test"] {
        assert!(
            load(&[("allow.toml", entries.as_bytes()), ("urls.txt", line.as_bytes())]).is_err(),
            "{line}"
        );
    }
}
