//! What an agent puts where a key goes.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use memchr::memmem;

use super::{Target, each};
use crate::credential::{Placement, RunSecret, Secret, basic_login, stand_in_for, stand_ins_in};
use crate::policy::HostPattern;
use crate::scan::Needles;

const SECRET: &str = "made-up-s3cret";

pub const STAND_IN: Target = Target {
    name: "stand-in",
    run: stand_in,
    seeds: || each(["Bearer $", "Token token=$", "$:x", "kim@a.test:$", "Bearer other, $", "basic  JDp4"]),
};

/// `$` is the stand-in. The secret goes only where that was, and the rest stays as it was.
fn stand_in(input: &[u8]) {
    let run = RunSecret {
        variable: "KEY".into(),
        stand_in: stand_in_for("$KEY"),
        host: HostPattern::Exact("a.test".parse().unwrap()),
        port: None,
        path_prefix: None,
        placement: Placement::InPlace,
        secret: Secret::new(SECRET),
        needles: Needles::new([SECRET]).into(),
    };
    let text = String::from_utf8_lossy(input).replace(SECRET, "").replace('$', &run.stand_in);
    let plain = |value: &HeaderValue| basic_login(value.as_bytes()).unwrap_or(value.as_bytes().into());
    let values = [text.clone(), format!("Basic {}", BASE64_STANDARD.encode(&text))];
    for sent in values.into_iter().flat_map(HeaderValue::try_from) {
        let Some(filled) = run.fill(&sent) else { continue };
        let (before, after) = (plain(&sent), plain(&filled));
        assert!(filled.is_sensitive() && stand_ins_in(&before).next().is_some());
        let at = memmem::rfind(&after, SECRET.as_bytes()).unwrap();
        assert_eq!([&after[..at], run.stand_in.as_bytes(), &after[at + SECRET.len()..]].concat(), before);
    }
}
