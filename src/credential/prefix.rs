//! The beginning of a key that only says what kind of key it is. Clients check it, or choose a login method by it.

/// Prefixes that vendors document. The first that fits is taken, so a longer one comes before its own beginning.
const KNOWN: [&str; 16] = [
    "sk-ant-admin01-",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-admin-",
    "sk-or-v1-",
    "sk-proj-",
    "sk-svcacct-",
    "github_pat_",
    "glpat-",
    "xapp-",
    "xoxb-",
    "xoxp-",
    "AIza",
    "SG.",
    "dapi",
    "ya29.",
];
const MAX_WORDS: usize = 3;
const MAX_WORD: usize = 8;
/// A secret without such a run of letters and digits may be a passphrase, all of whose words are secret.
const MIN_RANDOM_RUN: usize = 16;

/// Returns the empty string if the key has no prefix that is sure to be public.
pub fn public_prefix(key: &str) -> &str {
    if let Some(known) = KNOWN.iter().find(|known| key.len() > known.len() && key.starts_with(**known)) {
        return known;
    }
    let mut end = 0;
    for (count, word) in key.split_inclusive(['-', '_', ':']).take(MAX_WORDS).enumerate() {
        let is_public = is_label(word) || (count == 0 && is_bot_id(word));
        if !is_public || !has_random_run(&key[end + word.len()..]) {
            break;
        }
        end += word.len();
    }
    &key[..end]
}

/// Whether it is a word such as `ghp_`, `live_` or `v1-`, with its separator.
fn is_label(word: &str) -> bool {
    let Some(word) = word.strip_suffix(['-', '_']) else { return false };
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    (1..=MAX_WORD).contains(&letters.len())
        && word.len() - letters.len() <= 2
        && letters.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// A Telegram token begins with the bot's public id and a colon.
fn is_bot_id(word: &str) -> bool {
    word.strip_suffix(':')
        .is_some_and(|id| (5..=12).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_digit()))
}

fn has_random_run(text: &str) -> bool {
    let is_mixed = |run: &str| !run.bytes().all(|byte| byte.is_ascii_lowercase());
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= MIN_RANDOM_RUN && is_mixed(run))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_vendors_label_is_public() {
        let random = "Zq8Lw2Nv7Rt4Yx1Bc6Hj3Km9";
        for prefix in
            ["sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "hf_", "sk_live_", "xoxb-", "AIza", "123456789:"]
        {
            assert_eq!(public_prefix(&format!("{prefix}{random}")), prefix);
        }
        assert_eq!(public_prefix(&format!("sk-proj-abc-{random}")), "sk-proj-");
    }

    #[test]
    fn no_part_of_a_password_is_public() {
        for password in
            ["correct-horse-battery-staple", "hunter2_2024", "abcdef12-3456-4abc-8def-0123456789ab", "AIza"]
        {
            assert_eq!(public_prefix(password), "");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn a_guessed_prefix_leaves_a_long_random_run_secret(key in "([a-z]{1,9}[-_]){0,5}[a-zA-Z0-9_:é-]{0,40}") {
            let prefix = public_prefix(&key);
            prop_assert!(key.starts_with(prefix));
            prop_assert!(prefix.is_empty() || KNOWN.contains(&prefix) || has_random_run(&key[prefix.len()..]));
        }
    }
}
