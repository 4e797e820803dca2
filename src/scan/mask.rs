//! Masks secrets in a stream, however it is cut into pieces. The length stays, and with it all framing.

use std::sync::Arc;

use bytes::Bytes;

use super::Needles;

/// An end that may begin a secret waits for the next piece, unless it is shorter than this: a message that happens to
/// end in a key's first letter must not stall. What follows such an end is masked all the same.
const MIN_HELD: usize = 4;

pub struct Mask {
    needles: Vec<Arc<Needles>>,
    /// The end so far, if it may begin a secret: as it came, and as it will go on.
    end: Vec<u8>,
    held: Vec<u8>,
    pub has_masked: bool,
}

impl Mask {
    pub fn new(needles: Vec<Arc<Needles>>) -> Self {
        Self { needles, end: Vec::new(), held: Vec::new(), has_masked: false }
    }

    /// For what comes whole, such as a header's value.
    pub fn whole(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for needles in &self.needles {
            needles
                .find(bytes)
                .for_each(|range| masked.get_or_insert_with(|| bytes.to_vec())[range].fill(b'*'));
        }
        self.has_masked |= masked.is_some();
        masked
    }

    /// Returns what may go on now.
    pub fn pass(&mut self, piece: Bytes) -> Bytes {
        let (end, held) = (std::mem::take(&mut self.end), std::mem::take(&mut self.held));
        let text = if end.is_empty() { piece } else { [&end, &*piece].concat().into() };
        let mut shown = self.whole(&text).map_or_else(|| text.clone(), Bytes::from);
        let sent = end.len() - held.len();
        if held != end[sent..] {
            // Part of what is held was masked as the end of an earlier secret.
            let mut merged = shown.to_vec();
            merged[sent..]
                .iter_mut()
                .zip(held)
                .filter(|(_, was)| *was == b'*')
                .for_each(|(byte, _)| *byte = b'*');
            shown = merged.into();
        }

        let open = self.needles.iter().map(|needles| needles.open_end(&text)).max().unwrap_or(0);
        let kept = if open < MIN_HELD { text.len() } else { sent.max(text.len() - open) };
        (self.end, self.held) = (text[text.len() - open..].into(), shown[kept..].into());
        shown.slice(sent..kept)
    }

    /// The same, for the stream's last piece.
    pub fn pass_last(&mut self, piece: Bytes) -> Bytes {
        if self.end.is_empty() {
            return self.whole(&piece).map_or(piece, Bytes::from);
        }
        [self.pass(piece), self.finish()].concat().into()
    }

    /// What was held back at the end of the stream.
    fn finish(&mut self) -> Bytes {
        self.end.clear();
        std::mem::take(&mut self.held).into()
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn masked(secret: &str, text: &str, sizes: &[usize]) -> String {
        let (mut mask, mut rest) =
            (Mask::new(vec![Needles::new([secret]).into()]), Bytes::from(text.to_owned()));
        let mut out = Vec::new();
        for size in sizes.iter().chain([&usize::MAX]) {
            out.extend(mask.pass(rest.split_to(rest.len().min(*size))));
        }
        String::from_utf8([out, mask.finish().into()].concat()).unwrap()
    }

    #[test]
    fn an_event_that_cannot_be_the_start_of_a_secret_does_not_wait() {
        let mut mask = Mask::new(vec![Needles::new(["sk-live-0123456789"]).into()]);
        for piece in ["data: one\n\n", "ends in s", "k, or in sk-"] {
            assert_eq!(mask.pass(piece.into()), piece);
        }
        assert_eq!(mask.pass("live-0123456789 and sk-live".into()), "*************** and ");
        assert_eq!((mask.pass("ly".into()), mask.has_masked), ("sk-lively".into(), true));
    }

    #[test]
    fn an_escaping_that_is_not_known_still_loses_the_longest_part() {
        let secret = "sk-AbCd/EfGh+IjKl0123456789mnop=";
        for known in [
            secret.replace('=', "\\u003d"),
            secret.replace('/', "&#x2F;"),
            secret.replace('/', "\\\\/"),
            secret.replace('/', "%252F"),
        ] {
            assert_eq!(masked(secret, &known, &[]), "*".repeat(known.len()));
        }
        assert_eq!(
            masked(secret, &secret.replace('/', "&sol;"), &[]),
            "sk-AbCd&sol;EfGh+******************="
        );
    }

    #[test]
    fn a_jwt_is_masked_and_another_of_its_issuer_is_not() {
        let jwt = |subject: &str, signature: &str| {
            let claims = format!(r#"{{"iss":"https://login.example.com/?tenant=>>>???","sub":"{subject}"}}"#);
            let parts = [r#"{"alg":"RS256","typ":"JWT"}"#, &claims, signature];
            parts.map(|part| BASE64_URL_SAFE.encode(part).replace('=', "")).join(".")
        };
        let ours = jwt("gateway", "the signature that only our token has");
        let other = jwt("cursor", "a proof of quite another kind, 0123456");
        for secret in [ours.clone(), format!("ghs_1234_{ours}")] {
            for text in [other.clone(), BASE64_STANDARD.encode(&other)] {
                assert_eq!(masked(&secret, &text, &[30, 30]), text);
            }
            assert_eq!(masked(&secret, &secret, &[30, 30]), "*".repeat(secret.len()));
            let signature = ours.rsplit('.').next().unwrap();
            assert_eq!(masked(&secret, signature, &[]), "*".repeat(signature.len()));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn no_usual_spelling_gets_through_however_it_is_split(
            secret in "[a-zA-Z0-9+/=_&\"<~-]{24,60}",
            before in "[a-z ]{0,80}",
            sizes in vec(0..40_usize, 0..12),
        ) {
            let text = format!("{before}{secret}.");
            let wrapped = BASE64_STANDARD.encode(&text).as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n');
            let spellings = [
                text.clone(),
                serde_json::to_string(&text).unwrap().replace('/', "\\/"),
                utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string(),
                url::form_urlencoded::byte_serialize(text.as_bytes()).collect(),
                hex::encode(&text),
                BASE64_STANDARD.encode(&text),
                BASE64_URL_SAFE.encode(&text),
                String::from_utf8(wrapped).unwrap(),
            ];
            for (spelling, is_wrapped) in spellings.iter().map(|spelling| (spelling, spelling.contains('\n'))) {
                let shown = masked(&secret, spelling, &sizes);
                prop_assert_eq!(shown.len(), spelling.len());
                let least = if is_wrapped { (secret.len() * 4 / 3).saturating_sub(56).max(12) } else { secret.len() - MIN_HELD };
                prop_assert!(shown.matches('*').count() >= least, "{spelling} became {shown}");
            }
        }

        #[test]
        fn splitting_changes_nothing_but_the_first_bytes_of_a_secret(text in "[ab]{0,40}", sizes in vec(0..6_usize, 0..20)) {
            let (whole, split) = (masked("abaab", &text, &[]), masked("abaab", &text, &sizes));
            prop_assert!(!split.contains("abaab") && split.len() == text.len());
            for ((was, all_at_once), in_pieces) in text.bytes().zip(whole.bytes()).zip(split.bytes()) {
                prop_assert!(in_pieces == all_at_once || in_pieces == was);
            }
            prop_assert_eq!(whole.contains('*'), split.contains('*'));
        }
    }
}
