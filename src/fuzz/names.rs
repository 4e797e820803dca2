//! Hosts, paths and patterns, each against another reading of the same text.

use std::sync::{Arc, LazyLock};

use hickory_resolver::proto::op::Message;
use http::{Method, StatusCode};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Target, each, files};
use crate::config::parse_host;
use crate::policy::{
    Ask, Authority, PathPattern, Profile, Reach, RefPattern, Request, Wildcard, parse_range,
};

pub const HOST: Target = Target {
    name: "host",
    run: host,
    seeds: || {
        each([
            "A.Test.:443",
            "[::ffff:1.2.3.4]",
            "bücher.test",
            "u:p@0x7f.1",
            "https://*.a.test/",
            "10.0.0.0/8",
        ])
    },
};
pub const DNS: Target = Target {
    name: "dns",
    run: dns,
    seeds: || each([b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03A-b\x04test\0\0\x01\0\x01"]),
};
pub const PATH: Target = Target {
    name: "path",
    run: path,
    seeds: || {
        each(["/pub/a%2fb;c/./%252e", "/pub/x/../y?z", "//a.test/pub/x", "https://u@a.test:443/pub/#x"])
    },
};
pub const GLOB: Target = Target {
    name: "glob",
    run: glob,
    seeds: || {
        each(["/a/*/c/**\n/a/b*/c/d", "doc://*.md\ndoc://a/b.md", "agent/*\nrefs/heads/agent/x", "a*\nab}c"])
    },
};

/// The name that is judged has the labels that were asked for.
fn dns(input: &[u8]) {
    let message = Message::from_vec(input).ok();
    if let Ok((query, host)) = crate::dns::parse(message.as_ref()) {
        let labels: Vec<_> = query.name().iter().map(<[u8]>::to_ascii_lowercase).collect();
        assert!(host.name().is_none_or(|name| name.split('.').map(str::as_bytes).eq(&labels)));
    }
}

fn host(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    if let Ok((_, authority)) = Authority::with_user_info(text) {
        let shown = authority.to_string();
        assert!(shown.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase()));
        assert_eq!(shown.parse(), Ok(authority.clone()));
        // No resolver can take a name for an address.
        if let (Some(name), Ok(other)) =
            (authority.host.name(), url::Host::parse(&authority.host.to_string()))
        {
            assert_eq!(other, url::Host::Domain(name.to_owned()));
        }
    }
    if let Ok(typed) = parse_host(text) {
        assert!(parse_host(&typed.pattern.to_string()).unwrap().pattern == typed.pattern);
    }
    if let Ok(reach) = text.parse::<Reach>() {
        assert!(reach.to_string().parse() == Ok(reach));
    }
    if let Ok(range) = parse_range(text) {
        assert_eq!(parse_range(&range.to_string()), Ok(range));
    }
}

/// What is allowed, as a request or as a redirect, stays beneath `/pub` for a server that decodes and resolves it.
fn path(input: &[u8]) {
    static PROFILE: LazyLock<Arc<Profile>> = LazyLock::new(|| {
        let entry = b"[[allow]]\nhost = 'a.test'\npaths = ['/pub/**']\nowner = 'o'\nreason = 'r'";
        files::load_allowlist(entry).unwrap()
    });
    let (base, text, now) =
        ("https://a.test/pub/from", String::from_utf8_lossy(input), Timestamp::UNIX_EPOCH);
    let assert_inside = |url: Url| {
        assert_eq!(url.origin().ascii_serialization().to_lowercase().trim_end_matches('.'), "https://a.test");
        let mut depth = Vec::new();
        let decoded = percent_decode_str(url.path()).decode_utf8_lossy();
        for segment in decoded.split(['/', '\\']).map(|segment| segment.split(';').next().unwrap()) {
            match segment {
                "" | "." => {}
                ".." => drop(depth.pop()),
                _ => depth.push(segment),
            }
        }
        assert_eq!(depth.first(), Some(&"pub"), "{url}");
    };
    if let Ok(target) = text.parse::<http::uri::PathAndQuery>()
        && let url = format!("https://a.test{target}")
        && let Ok(request) = Request::from_url(Method::GET, &url)
        && PROFILE.decide(&Ask::Request(request), now).is_ok()
    {
        Url::parse(&url).into_iter().for_each(assert_inside);
    }
    let from = Request::from_url(Method::GET, base).unwrap();
    if PROFILE.check_redirect(&from, StatusCode::FOUND, input, now).is_ok() {
        Url::parse(base).unwrap().join(&text).into_iter().for_each(assert_inside);
    }
}

fn glob(input: &[u8]) {
    let text = String::from_utf8_lossy(&input[..input.len().min(300)]);
    let (pattern, other) = text.split_once('\n').unwrap_or((&text, ""));
    if let (Ok(one), Ok(other)) = (pattern.parse::<PathPattern>(), other.parse::<PathPattern>()) {
        assert!(one.overlaps(&one) && one.overlaps(&other) == other.overlaps(&one));
    }
    let wildcard = Wildcard(pattern.into());
    if wildcard.matches(other) {
        assert!(fits(pattern, other) && (other.contains('{') || wildcard.overlaps(other)));
        assert!(wildcard.is_literal() || !other.split('/').any(|step| step == ".."));
    } else {
        assert!(!fits(pattern, other) || other.contains(['.', '%', '\0']));
    }
    if let Ok(refs) = pattern.parse::<RefPattern>() {
        assert_eq!(refs.to_string().parse(), Ok(refs.clone()));
        assert!(!refs.admits(other, false) || (fits(&refs.to_string(), other) && !other.contains("..")));
    }
}

/// By finding each part between two stars as early as it comes.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between
        .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}
