//! The providers' keys and tokens, which are known by how they begin. Mere randomness is never a finding: that is what
//! hashes and ids look like.

use std::ops::Range;
use std::sync::LazyLock;

use super::noise::{Surroundings, is_separator, is_url_safe as url_safe};
use super::stand_ins::is_stand_in;
use super::{Found, runs};

/// Every token has a run that is this long, within `LEAD` bytes of its start.
pub const LEAST_RUN: usize = 20;
const LEAD: usize = 12;
/// A prefix of this length, with any separator before it, turns up about once in 30 GB of base64 or less.
const LEAST_TELLING_PREFIX: usize = 6;
/// The length of the body of an OpenAI key that has no prefix but `sk-`.
const PLAIN_OPENAI_BODY: usize = 48;
/// Prefixes share this many bits of the filter, at each of three places.
const BUCKETS: usize = 21;

struct Format {
    kind: &'static str,
    /// With spaces between them.
    prefixes: &'static str,
    body: fn(u8) -> bool,
    least: usize,
    most: usize,
    /// For a prefix that turns up by chance: it counts only as a word of its own.
    is_faint: bool,
}

const FORMATS: &[Format] = &[
    plain("age_key", "AGE-SECRET-KEY-1", alphanumeric, 58, 58),
    plain("anthropic_key", "sk-ant-", url_safe, 32, 200),
    plain("atlassian_token", "ATATT3", url_safe, 100, 300),
    faint("aws_key_id", "AKIA ASIA", upper, 16, 16),
    plain("azure_key", "AccountKey=", standard, 86, 86),
    faint("cargo_token", "cio", alphanumeric, 32, 32),
    faint("databricks_token", "dapi", hex, 32, 32),
    plain("digitalocean_token", "dop_v1_ doo_v1_ dor_v1_", hex, 64, 64),
    plain("docker_token", "dckr_pat_ dckr_oat_", url_safe, 27, 64),
    plain("github_token", "ghp_ gho_ ghu_ ghs_", alphanumeric, 36, 36),
    plain("github_token", "ghr_", alphanumeric, 36, 76),
    plain("github_token", "github_pat_", url_safe, 60, 82),
    plain("gitlab_token", "glpat- gldt- glrt- glptt- gloas-", url_safe, 20, 300),
    faint("google_key", "AIza", url_safe, 35, 35),
    plain("google_token", "ya29. ya29.c.", url_safe, 40, 2048),
    plain("google_token", "GOCSPX-", url_safe, 28, 28),
    plain("grafana_token", "glsa_", url_safe, 41, 41),
    plain("groq_key", "gsk_", alphanumeric, 52, 52),
    faint("huggingface_token", "hf_", alphanumeric, 34, 34),
    plain("linear_key", "lin_api_", alphanumeric, 40, 40),
    plain("npm_token", "npm_", alphanumeric, 36, 36),
    plain("openai_key", "sk-proj- sk-svcacct- sk-admin-", url_safe, 32, 300),
    faint("openai_key", "sk-", alphanumeric, 32, 64),
    plain("openrouter_key", "sk-or-v1-", hex, 64, 64),
    plain("perplexity_key", "pplx-", alphanumeric, 48, 48),
    plain("pypi_token", "pypi-AgE", url_safe, 50, 2048),
    plain("rubygems_key", "rubygems_", hex, 48, 48),
    faint("sendgrid_key", "SG.", dotted, 66, 66),
    plain("shopify_token", "shpat_ shpca_ shppa_ shpss_", hex, 32, 32),
    plain("slack_token", "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp-1-", url_safe, 24, 300),
    plain("stripe_key", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", alphanumeric, 24, 250),
    plain("tailscale_key", "tskey-", url_safe, 30, 200),
    faint("vault_token", "hvs. hvb.", url_safe, 24, 2048),
    plain("xai_key", "xai-", alphanumeric, 80, 80),
];

/// For each byte, the buckets that have no prefix with it at the first, the second and the third place.
static FILTER: LazyLock<[u64; 256]> = LazyLock::new(|| {
    let mut filter = [(1 << (3 * BUCKETS)) - 1; 256];
    for (index, (prefix, _)) in PREFIXES.iter().enumerate() {
        for (place, byte) in prefix[..3].iter().enumerate() {
            filter[usize::from(*byte)] &= !(1 << (place * BUCKETS + index * BUCKETS / PREFIXES.len()));
        }
    }
    filter
});

/// Sorted.
static PREFIXES: LazyLock<Vec<(&[u8], &Format)>> = LazyLock::new(|| {
    let of =
        |format: &'static Format| format.prefixes.split(' ').map(move |prefix| (prefix.as_bytes(), format));
    let mut prefixes: Vec<_> = FORMATS.iter().flat_map(of).collect();
    prefixes.sort_by_key(|(prefix, _)| *prefix);
    prefixes
});

/// Those that begin within `starts`.
pub fn find(text: &[u8], runs: &[Range<usize>], mut starts: Range<usize>, found: &mut Vec<Found>) {
    let filter = &*FILTER;
    let mut previous_end = 0;
    for run in runs {
        if let Some(key) =
            aws_secret(text, run).filter(|key| starts.contains(&key.start) && !is_stand_in(text, key))
        {
            found.push(Found::at("aws_secret_key", text, key));
        }
        let has_lead = matches!(text[..run.start].last(), Some(b'.' | b'='));
        let from = run.start.saturating_sub(if has_lead { LEAD } else { 0 }).max(starts.start);
        let (until, mut state) = (run.end.saturating_sub(LEAST_RUN - 1).min(starts.end), u64::MAX);
        for (at, byte) in (from..).zip(text.get(from..until + 2).unwrap_or_default()) {
            state = state << BUCKETS | filter[usize::from(*byte)];
            if (!state << 1) >> (2 * BUCKETS + 1) != 0
                && let start = at - 2
                && start >= starts.start
                && let Some((kind, end)) = token_at(text, start, previous_end)
                && !is_stand_in(text, &(start..end))
            {
                found.push(Found::at(kind, text, start..end));
                starts.start = end;
                previous_end = end;
            }
        }
    }
}

/// Whether more bytes could make a token of this word.
pub fn may_begin(word: &[u8]) -> bool {
    let mut ends = (0..word.len().saturating_sub(1).max(1)).map(|start| &word[start..]);
    ends.any(|end| PREFIXES.iter().any(|(prefix, _)| prefix.starts_with(end) || end.starts_with(prefix)))
}

/// `previous_end` is where the last token ended, which is random but is no noise.
fn token_at(text: &[u8], start: usize, previous_end: usize) -> Option<(&'static str, usize)> {
    let (before, rest) = text.split_at(start);
    // A dash may stand between two tokens.
    let lead = if previous_end == 0 { before } else { before.get(previous_end + 1..).unwrap_or_default() };
    let first = PREFIXES.partition_point(|(prefix, _)| prefix[..3] < rest[..3]);
    let mut alike = PREFIXES[first..].iter().take_while(|(prefix, _)| prefix[..3] == rest[..3]);
    alike.find_map(|(prefix, format)| {
        let rest = rest.strip_prefix(*prefix)?;
        let is_in_body = |byte: &&u8| (format.body)(**byte);
        let length = rest.iter().take(format.most).take_while(is_in_body).count();
        let in_field = field_length(before, &text[start..]).and_then(|field| field.checked_sub(prefix.len()));
        let in_field = in_field.filter(|field| (format.least..=length).contains(field));
        let (body, after) = rest.split_at(in_field.unwrap_or(length));
        let is_token = body.len() >= format.least
            && (!format.is_faint || in_field.is_some() || stands_alone(format, before, after))
            && !is_placeholder(body)
            && !is_in_noise(format, prefix, body, &Surroundings::new(lead, after))
            && (format.kind != "aws_key_id" || !is_in_signature(before, after))
            && (format.kind != "cargo_token" || body.iter().filter(|byte| byte.is_ascii_digit()).count() > 2);
        is_token.then_some((format.kind, start + prefix.len() + body.len()))
    })
}

/// In protobuf a tag and a length come before a string, and the next tag after it. Any of them may look like a letter.
fn field_length(before: &[u8], rest: &[u8]) -> Option<usize> {
    let (tag, length) = match *before {
        [.., tag, low @ 0x80..=0xff, high @ ..0x80] => {
            (tag, usize::from(low & 0x7f) | usize::from(high) << 7)
        }
        [.., tag, length @ ..0x80] => (tag, length.into()),
        _ => return None,
    };
    let next = rest.get(length..)?;
    let is_binary = next.iter().take(2).any(|byte| !byte.is_ascii_graphic() && !byte.is_ascii_whitespace());
    (tag & 7 == 2 && (next.is_empty() || is_binary)).then_some(length)
}

/// People join a token to an id with a dash or an underscore. Chance seldom makes a long prefix, or puts a separator on
/// both sides of a body of just the right length. `prefix` is the one that matched.
fn is_in_noise(format: &Format, prefix: &[u8], body: &[u8], around: &Surroundings) -> bool {
    let has_telling_prefix =
        prefix.len() + usize::from(around.has_separator_before()) >= LEAST_TELLING_PREFIX;
    let has_issued_length = match prefix {
        // Other providers use this prefix too, with a body in hex.
        b"sk-" => body.len() == PLAIN_OPENAI_BODY || body.iter().copied().all(hex),
        _ => body.len() == format.least || body.len() == format.most,
    };
    let is_set_apart = has_issued_length && around.has_separator_before() && around.has_boundary_after();
    !has_telling_prefix && !is_set_apart && around.is_noise()
}

fn stands_alone(format: &Format, before: &[u8], after: &[u8]) -> bool {
    let is_padding = |side: Option<&[u8; 4]>| side.is_some_and(|side| *side == [side[0]; 4]);
    // A separator can be part of a body, but not beside one whose length is fixed.
    let parts = |byte: &u8| format.least == format.most && is_separator(byte);
    let joins = |byte: &u8| byte.is_ascii_alphanumeric() || ((format.body)(*byte) && !parts(byte));
    let follows_escape = runs::ends_in_escape(before);
    // As between two slashes of base64.
    let is_in_base64 = before.len() - runs::trailing(before, 32, standard) == 32
        && before[before.len() - 32..].iter().filter(|byte| byte.is_ascii_uppercase()).count() > 5;
    (follows_escape || is_padding(before.last_chunk()) || !(before.last().is_some_and(joins) || is_in_base64))
        && (is_padding(after.first_chunk()) || !after.first().is_some_and(joins))
}

/// As documentation has them, or a name in a program.
fn is_placeholder(body: &[u8]) -> bool {
    let is_mostly_filler = body.iter().filter(|byte| b"xX0-_".contains(byte)).count() * 5 >= body.len() * 4;
    let is_words = body.iter().filter(|byte| b"-_.".contains(byte)).count() > 2
        && body.iter().filter(|byte| byte.is_ascii_digit()).count() < 4
        && !(body.iter().any(u8::is_ascii_uppercase) && body.iter().any(u8::is_ascii_lowercase));
    is_mostly_filler || is_words || body.windows(7).any(|word| word == b"EXAMPLE")
}

/// A presigned URL names the key that signed it.
fn is_in_signature(before: &[u8], after: &[u8]) -> bool {
    let date =
        [&b"/"[..], b"\\/", b"%2F", b"%2f", b"%252F"].iter().find_map(|slash| after.strip_prefix(*slash));
    date.and_then(<[u8]>::first_chunk::<8>).is_some_and(|date| date.iter().all(u8::is_ascii_digit))
        || before.ends_with(b"AWSAccessKeyId=")
}

/// It has no prefix, so only its name gives it away.
fn aws_secret(text: &[u8], run: &Range<usize>) -> Option<Range<usize>> {
    let key = run.start..run.start + 40;
    let value = text.get(key.clone()).filter(|_| !text.get(key.end).copied().is_some_and(standard))?;
    let name = &text[..runs::trailing(&text[..run.start], 16, |byte| b" \t\"'\\:=>".contains(&byte))];
    let mut letters = name.iter().rev().take(24).filter(|byte| !b"-_ ".contains(byte));
    let is_named =
        b"secretaccesskey".iter().rev().all(|letter| letters.next().is_some_and(|its| its | 0x20 == *letter));
    (is_named && value.iter().copied().all(standard) && !is_placeholder(value)).then_some(key)
}

const fn plain(
    kind: &'static str,
    prefixes: &'static str,
    body: fn(u8) -> bool,
    least: usize,
    most: usize,
) -> Format {
    Format { kind, prefixes, body, least, most, is_faint: false }
}

const fn faint(
    kind: &'static str,
    prefixes: &'static str,
    body: fn(u8) -> bool,
    least: usize,
    most: usize,
) -> Format {
    Format { is_faint: true, ..plain(kind, prefixes, body, least, most) }
}

fn alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn upper(byte: u8) -> bool {
    byte.is_ascii_uppercase() || byte.is_ascii_digit()
}

fn hex(byte: u8) -> bool {
    byte.is_ascii_hexdigit()
}

fn dotted(byte: u8) -> bool {
    url_safe(byte) || byte == b'.'
}

fn standard(byte: u8) -> bool {
    alphanumeric(byte) || byte == b'+' || byte == b'/'
}
