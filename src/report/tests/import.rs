use proptest::collection::vec;

use super::*;

fn try_import(files: &[(&str, &[u8])], service: Option<&str>) -> Result<Drafts, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    let options = ImportOptions {
        format: None,
        ports: vec![443],
        service: service.map(String::from),
        owner: None,
        reason: None,
    };
    super::import(&folder.path().join(files[0].0), &options).map_err(|error| error.to_string())
}

fn imported(text: &str) -> Drafts {
    try_import(&[("file", text.as_bytes())], None).unwrap()
}

fn remarked_lines(drafts: &Drafts) -> Vec<usize> {
    let sources = drafts.remarks.iter().map(|remark| remark.source.as_ref().unwrap());
    let mut lines: Vec<_> =
        sources.map(|source| source.rsplit(':').next().unwrap().parse().unwrap()).collect();
    lines.dedup();
    lines
}

#[test]
fn a_list_takes_hosts_and_urls() {
    let text = ".a.test\n[https://b.test, 'http://b.test/', https://c.test:8443/v1/]\n\
                - api.a.test:22\n[[2606:4700::1]:80]\nd.test,Our tickets";
    let expected = [
        "*.a.test",
        "[2606:4700::1] ports=80",
        "a.test",
        "api.a.test ports=22,443",
        "b.test ports=80,443",
        "c.test ports=8443 paths=/v1/**",
        "d.test",
    ];
    let drafts = imported(text);
    assert_eq!((outline(&drafts), remarked_lines(&drafts)), (expected.map(String::from).into(), vec![2, 5]));
}

#[test]
fn each_line_that_a_list_cannot_carry_gets_a_remark() {
    let text = "Hosts of example.com\nDomain\n*\n*.co.uk\na.*.test\n10.0.0.1\n8.8.0.0/16\ndns.google\n\
                0.0.0.0 ads.test\n||ads.test^\n!a.test\n;a.test\nftp://a.test\nhttps://u:p@a.test\nhttps://a.test/?q=1\n\
                allowlist.txt\nmetadata.google.internal\na.test:853\n//a.test";
    let drafts = imported(text);
    assert_eq!((outline(&drafts), remarked_lines(&drafts)), (vec![], (1..=19).collect()));
}

#[test]
fn a_spreadsheet_is_read_by_its_titles() {
    let sheet = "Our hosts||||\nName|Replaces|Domain name|Ports|Owner\nNode.js|old.test|new.test||john.smith\n||||\n\
                 \"Orders, and\nrefunds\"||db.test|\"5432, 6432\"|\nNone yet|x.test|||\nOdd||c.test|any|";
    for separator in [",", ";", "\t"] {
        let drafts = imported(&sheet.replace('|', separator));
        assert_eq!(outline(&drafts), ["db.test ports=5432,6432", "new.test"], "{separator:?}");
        assert_eq!(remarked_lines(&drafts), [1, 2, 6, 7, 8]);
        assert!(drafts.to_string().contains("owner = \"john.smith\""));
    }
}

#[test]
fn a_row_with_no_titles_gives_one_host_and_says_so() {
    let drafts =
        imported("Node.js,a.test,john.smith\nb.test\told.test\n1;c.test\nd.test, e.test\nas on f.test, too");
    assert_eq!(outline(&drafts), ["a.test", "b.test", "c.test", "d.test", "e.test"]);
    assert_eq!(remarked_lines(&drafts), [1, 2, 3, 5]);
}

#[test]
fn a_wildcard_that_is_left_out_widens_no_other_line() {
    assert_eq!(outline(&imported("https://b.example.com/v1\n*.com")), ["b.example.com paths=/v1/**"]);
}

#[test]
fn what_squid_denies_is_denied_or_remarked_on() {
    let conf = "acl ok dstdomain .a.test\nacl ads dstdomain \"ads\"\nhttp_access deny CONNECT\n\
                http_access deny ads\nhttp_access allow ok\n";
    let drafts =
        try_import(&[("squid.conf", conf.as_bytes()), ("ads", b".ads.a.test banners\n;b.a.test")], None)
            .unwrap();
    assert_eq!(outline(&drafts), ["*.a.test", "a.test", "deny ads.a.test"]);
    let remarks = json!(drafts.remarks).to_string();
    assert!(
        ["refuses a CONNECT to a.test", "ads:1", "ads:2"].iter().all(|words| remarks.contains(words)),
        "{remarks}"
    );
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for clean in [
        "a.test\n.b.test\n",
        "acl ok dstdomain a.test .b.test\nhttp_access allow ok\n",
        "version: v1\nglobal_allow_list: [a.test, b.test, '*.b.test']\n",
    ] {
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}# Ours\r\n\r\n{}", clean.replace('\n', "  # why\r\n")).into_bytes();
        for content in [clean.into(), clean.to_uppercase().into_bytes(), utf16, windows] {
            let drafts = try_import(&[("file", &content)], None).unwrap();
            assert_eq!(outline(&drafts), ["*.b.test", "a.test", "b.test"], "{clean}");
            assert_eq!(json!(drafts.remarks), json!([]));
        }
    }
}

#[test]
fn a_squid_conf_is_read_in_the_order_of_its_rules() {
    let conf = "acl sites dstdomain -n \"/etc/squid/our sites.txt\" \\\n  api.social.test\n\
                acl blocked dstdomain .bad.a.test .social.test\n\
                acl first dstdomain status.b.test\n\
                acl late dstdomain late.a.test\n\
                acl idle dstdomain idle.test\n\
                acl reads method GET HEAD\n\
                acl nightly time 01:00-02:00\n\
                acl backup dstdomain backup.test\n\
                acl git port 22\n\
                http_port 3128\n\
                http_access allow first git\n\
                http_access deny blocked\n\
                http_access allow backup nightly\n\
                http_access allow sites reads\n\
                http_access deny late\n\
                http_access allow localhost\n\
                http_access deny all\n";
    let drafts =
        try_import(&[("squid.conf", conf.as_bytes()), ("our sites.txt", b"# ours\n.a.test\n")], None)
            .unwrap();
    let expected = [
        "*.a.test methods=GET,HEAD",
        "a.test methods=GET,HEAD",
        "deny bad.a.test",
        "deny social.test",
        "late.a.test methods=GET,HEAD",
        "status.b.test ports=22",
    ];
    assert_eq!(outline(&drafts), expected);
    // The first is in the list's own file.
    assert_eq!(remarked_lines(&drafts), [2, 1, 5, 6, 8, 9, 11, 14, 17]);
    assert!(try_import(&[("squid.conf", conf.as_bytes())], None).err().unwrap().contains("our sites.txt"));
}

#[test]
fn a_squid_conf_may_fence_its_clients_in_with_a_negated_list() {
    let conf = "acl net src 10.0.0.0/8\nacl ok dstdomain a.test\nacl ssl port 443\n\
                http_access deny CONNECT !ssl\nhttp_access deny !ok\nhttp_access allow net\n";
    let drafts = imported(conf);
    assert_eq!((outline(&drafts), remarked_lines(&drafts)), (vec!["a.test".into()], vec![1, 6]));
}

#[test]
fn a_smokescreen_acl_keeps_its_precedence_and_its_services_apart() {
    let acl = "version: v1\nservices:\n\
               - {name: triage, project: ops, action: enforce, allowed_domains: [paste.test]}\n\
               - {name: crawl, action: open, allowed_domains: ['*.b.test'], mitm_domains: [x]}\n\
               global_allow_list: [all.test, '*.cdn.test', paste.test]\n\
               global_deny_list: [paste.test, bad.cdn.test]\n";
    let only = |service| try_import(&[("acl.yaml", acl.as_bytes())], Some(service));
    let triage = only("triage").unwrap();
    assert_eq!(outline(&triage), ["*.cdn.test", "all.test", "deny bad.cdn.test", "paste.test"]);
    assert!(triage.to_string().contains("owner = \"ops\""));
    let crawl = only("crawl").unwrap();
    assert_eq!(
        outline(&crawl),
        ["*.b.test", "*.cdn.test", "all.test", "deny bad.cdn.test", "deny paste.test"]
    );
    assert_eq!(remarked_lines(&crawl), [4, 5, 6]);
    assert!(imported(acl).remarks.iter().any(|remark| remark.detail.contains("--service")));
    assert!(only("other").err().unwrap().contains("only triage, crawl"));
    assert!(try_import(&[("acl", b"services:\n  - [a\n")], None).err().unwrap().contains("line 3"));
}

const SQUID_NAMES: [&str; 7] =
    ["x.test", ".x.test", "a.x.test", ".a.x.test", "b.a.x.test", ".b.x.test", "y.test"];

proptest! {
    #![proptest_config(testing::seeded(300))]

    #[test]
    fn a_draft_allows_no_host_that_squid_would_deny(
        lists in vec(subsequence(SQUID_NAMES.to_vec(), 1..3), 3),
        rules in vec((any::<bool>(), vec((0..3_usize, prop::bool::weighted(0.8)), 1..3)), 1..5),
    ) {
        let mut conf: String = lists.iter().zip(0..).map(|(names, n)| format!("acl l{n} dstdomain {}\n", names.join(" "))).collect();
        for (allows, conditions) in &rules {
            let names: String = conditions.iter().map(|(n, wanted)| format!(" {}l{n}", if *wanted { "" } else { "!" })).collect();
            conf += &format!("http_access {}{names}\n", if *allows { "allow" } else { "deny" });
        }
        let drafts = imported(&(conf.clone() + "http_access deny all\n"));
        let policy = try_policy(&[&filled_in(&drafts)]).map_err(TestCaseError::fail)?;
        for host in ["x.test", "a.x.test", "b.x.test", "c.x.test", "b.a.x.test", "c.a.x.test", "c.b.a.x.test", "y.test"] {
            let is_on = |n: usize| lists[n].iter().any(|name| *name == host || (name.starts_with('.') && format!(".{host}").ends_with(name)));
            let rule = rules.iter().find(|(_, conditions)| conditions.iter().all(|(n, wanted)| is_on(*n) == *wanted));
            let (there, here) = (rule.is_some_and(|(allows, _)| *allows), allows(&policy, &format!("GET {host}")));
            prop_assert!(here == there || (there && !drafts.remarks.is_empty()), "{host}:\n{conf}\n{drafts}");
        }
    }

    #[test]
    fn any_line_of_a_list_gives_a_valid_entry_or_a_remark(line in r"([\[\]*.:/@ ,'é%-]|::1|a\.test|https://|80){1,8}x?") {
        match try_import(&[("file", line.as_bytes())], None) {
            Ok(drafts) => prop_assert!(!outline(&drafts).is_empty() || !drafts.remarks.is_empty()),
            Err(_) => prop_assert!(!line.contains(char::is_alphanumeric) || line.trim().starts_with("//")),
        }
    }
}

#[test]
fn a_blocked_host_is_drafted_as_a_deny_however_the_file_says_so() {
    for text in [
        "# Allowed\na.test\n\n# Blocked\nb.test",
        "Blocked hosts\nb.test\nAllowed hosts\na.test",
        "a.test\n; Do not allow\nb.test",
        "[whitelist]\na.test\n[blacklist]\nb.test",
        "allow:\n  - a.test\ndeny:\n  hosts:\n    - b.test",
        "allow = ['a.test']\ndeny = [\n  'b.test',\n]",
        r#"{"network":{"deniedDomains":["b.test"],"allowedDomains":["a.test"]}}"#,
        "{\n \"allowedDomains\": [\n  \"a.test\"\n ],\n \"deniedDomains\": [\n  \"b.test\"\n ]\n}",
        "Allowed: a.test\nBlocked: https://b.test/x?y=1",
        "a.test\nb.test  # blocked",
        "a.test\ndeny b.test",
        "a.test,kim,Approved\nb.test,sam,Rejected",
        "Host,Owner,Status\na.test,kim,Approved\nb.test,sam,Rejected",
        "Host;Blocked?\na.test;no\nb.test;yes",
        "Host,Owner\na.test,kim\n,\nBlocked,\nb.test,sam",
        "Allowed hosts,Owner\na.test,kim\nOwner,Blocked hosts\nsam,b.test",
        "Allowed domains,Blocked domains\na.test,b.test",
        "| Host | Action |\n|---|---|\n| a.test | allow |\n| b.test | deny |",
        "a.test\nb.test\n# Blocked\nb.test",
        "acl good dstdomain a.test\nacl blocked_sites dstdomain b.test",
    ] {
        assert_eq!(outline(&imported(text)), ["a.test", "deny b.test"], "{text}");
    }
    assert_eq!(outline(&try_import(&[("blocklist.txt", b"b.test")], None).unwrap()), ["deny b.test"]);
}

#[test]
fn where_the_meaning_is_unclear_nothing_is_allowed_and_a_remark_says_so() {
    for text in [
        "Host,Status\nb.test,Pending",
        "Host,Status\nb.test,",
        "Host,Approved\nb.test,no",
        "Host,Notes\nb.test,blocked after the incident",
        "# Security asked us to block these in May\nb.test",
        "# Allowed and blocked\nb.test",
        "- hosts: [b.test]\n  action: deny",
        "Host,URL\nb.test,https://c.test",
        "Source host,Port\nb.test,443",
        "Host,Blocked methods\nb.test,POST",
        "Host,Methods\nb.test,all but POST",
        "Host,Expires\nb.test,01/02/2099",
        "Host,Protocol,Port\nb.test,UDP,443",
    ] {
        let drafts = imported(text);
        assert!(drafts.entries.is_empty(), "{text}\n{drafts}");
        assert!(drafts.remarks.iter().any(|remark| remark.detail.starts_with("not carried over")), "{text}");
    }
    assert_eq!(outline(&imported("# Blocked\nb.test\n# Registries\nc.test")), ["deny b.test"]);
}

#[test]
fn a_wildcard_allows_no_host_that_is_blocked_or_unclear() {
    let drafts = imported("Host,Status\n*.a.test,Approved\nb.a.test,Rejected\nc.a.test,Pending");
    assert_eq!(outline(&drafts), ["*.a.test", "deny b.a.test", "deny c.a.test"]);
}

#[test]
fn words_about_other_things_block_nothing() {
    let text =
        "# Everything else is blocked\nblocked.a.test\n# old.test was blocked in May\nhttps://b.test/deny";
    assert_eq!(outline(&imported(text)), ["b.test paths=/deny/**", "blocked.a.test"]);
}

#[test]
fn the_destination_is_told_from_the_source() {
    for text in [
        "Source host,Destination host,Port\nagent.test,a.test,443",
        "Site owner,Domain\nkim.lee,a.test",
        "Domain,Source port,Destination port\na.test,50000,443",
        "Host,Target\nagent.test,a.test",
        "Site,Docs URL,FQDN,Approved by\nBerlin,https://docs.test,a.test,kim",
    ] {
        assert_eq!(outline(&imported(text)), ["a.test"], "{text}");
    }
}

#[test]
fn ports_are_read_as_people_write_them() {
    let with_ports = |cell: &str| outline(&imported(&format!("Host\tPorts\na.test\t{cell}")));
    for (cells, ports) in [
        (&["80/443", "80 and 443", "80,443", "HTTP, HTTPS", "tcp/80; tcp/443", "80 & 443"][..], "80,443"),
        (&["8443/tcp", "TCP 8443", "HTTPS (8443)", ":8443", "8443.0", "tcp-8443"], "8443"),
        (&["8000-8002", "8000 – 8002", "8000 to 8002"], "8000,8001,8002"),
    ] {
        for cell in cells {
            assert_eq!(with_ports(cell), [format!("a.test ports={ports}")], "{cell}");
        }
    }
    for cell in ["any", "53/udp", "1-65535", "8,443", "not 22", "90-80"] {
        assert_eq!(with_ports(cell), [""; 0], "{cell}");
    }
}

#[test]
fn reasons_methods_and_expiry_are_kept_and_rows_add_up() {
    let drafts = imported(
        "Host,Reason,Methods,Expires\na.test,Tickets,get,1 Mar 2099\na.test,Comments,GET/POST,2099/06/01\n\
         b.test,,GET,never\nb.test,,PUT,2099-03-01",
    );
    let expected = [
        json!(["a.test", ["GET", "POST"], "2099-06-01T00:00:00Z", "Tickets; Comments"]),
        json!(["b.test", ["GET", "PUT"], "2099-03-01T00:00:00Z", ""]),
    ];
    let entries = drafts.entries.iter().map(|draft| json!(draft));
    let kept: Vec<_> =
        entries.map(|row| json!([row["host"], row["methods"], row["expires"], row["reason"]])).collect();
    assert_eq!(kept, expected);
    assert_eq!(outline(&drafts).len(), 2);
    assert_eq!(remarked_lines(&drafts), [1, 4]);
}
