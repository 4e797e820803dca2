//! Takes the secrets out of the user's settings before an agent gets them.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use serde_json::Value;

use crate::policy::is_credential;
use crate::scan::Lexicon;

/// What stands in the place of a secret within a longer text, so that the setting is still valid.
const WITHHELD: &str = "withheld";
/// Endings of the names of settings whose values are only the names of variables.
const NAMES_OF_VARIABLES: [&str; 3] = ["env_var", "env_key", "env_http_headers"];

/// The ways in which a secret is written within a command, a URL or quoted JSON. Where a pattern has a `name`, its
/// `value` is a secret only if that is the name of one.
static FORMS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let value = r#"(?<value>[^\s"'\\&;,)}]+)"#;
    let patterns = [
        format!(
            r#"(?<name>[\w.-]+)[\\"']*\s*(?::-|[=:])\s*[\\"']*(?:(?i)bearer\s+|basic\s+|token\s+)?{value}"#
        ),
        format!(r#"(?:^|\s)--(?<name>[\w-]+)\s+["']?{value}"#),
        format!(r#"Bearer\s+{value}"#),
        format!(r#"(?:^|\s)(?:-u|--user)\s+["']?[^\s:]+:{value}"#),
        r"://(?:[^/\s:@]*:)(?<value>[^/\s@]+)@".into(),
        r"https?://(?<value>[^/\s:@]+)@".into(),
    ];
    let ascii = regex_automata::util::syntax::Config::new().unicode(false).utf8(false);
    let compile =
        |pattern: &String| Regex::builder().syntax(ascii).build(pattern).expect("a test compiles it");
    patterns.iter().map(compile).collect()
});

/// Removes or masks each secret, and returns the dotted names of the settings that had one.
pub fn remove_secrets(settings: &mut Value) -> Vec<String> {
    let mut changed = Vec::new();
    remove_from(settings, "", &mut changed);
    changed.dedup();
    changed
}

/// Whether the name or the value of a variable says that it is a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    (is_secret_name(name) && !is_reference(value)) || masked(value).is_some()
}

fn remove_from(value: &mut Value, path: &str, changed: &mut Vec<String>) {
    match value {
        Value::Object(settings) => settings.retain(|name, value| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            if NAMES_OF_VARIABLES.iter().any(|ending| name.ends_with(ending)) {
                return true;
            } else if is_whole_secret(name, value) {
                changed.push(path);
                return false;
            }
            remove_from(value, &path, changed);
            true
        }),
        Value::Array(items) => {
            // A list may be a command line, in which a secret follows its flag.
            let mut follows_secret_flag = false;
            for item in items {
                let word = item.as_str().unwrap_or_default();
                let is_secret_value = follows_secret_flag && !word.starts_with('-') && !is_reference(word);
                follows_secret_flag = word.starts_with('-') && !word.contains('=') && is_secret_name(word);
                if is_secret_value {
                    *item = WITHHELD.into();
                    changed.push(path.into());
                } else {
                    remove_from(item, path, changed);
                }
            }
        }
        Value::String(text) => {
            if let Some(masked) = masked(text) {
                *text = masked;
                changed.push(path.into());
            }
        }
        _ => {}
    }
}

fn is_whole_secret(name: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => is_secret_name(name) && !is_reference(text),
        Value::Array(items) => !items.is_empty() && items.iter().all(|item| is_whole_secret(name, item)),
        // A number under a name with "token" in it is more often a count.
        Value::Number(_) => name.to_lowercase().ends_with("password"),
        _ => false,
    }
}

/// Returns None if the text has no secret in it.
fn masked(text: &str) -> Option<String> {
    let mut result = Lexicon::default().masked(text).unwrap_or(text.into());
    for form in FORMS.iter() {
        let mut from = 0;
        while let Some(secret) = find_secret(form, &result, from) {
            from = secret.start + WITHHELD.len();
            result.replace_range(secret, WITHHELD);
        }
    }
    (result != text).then_some(result)
}

fn find_secret(form: &Regex, text: &str, mut from: usize) -> Option<Range<usize>> {
    let mut groups = form.create_captures();
    loop {
        form.search_captures(&Input::new(text).range(from..), &mut groups);
        let value = groups.get_group_by_name("value")?.range();
        let name = groups.get_group_by_name("name").map(|name| &text[name.range()]);
        if name.is_none_or(is_secret_name) && !is_reference(&text[value.clone()]) {
            return Some(value);
        }
        // The value may itself hold a name and a value, as a URL's query does.
        from = value.start;
    }
}

/// Whether the value only stands for a secret, as `$TOKEN`, `${TOKEN}` and a rule's `*` do.
fn is_reference(value: &str) -> bool {
    let rest = value.strip_prefix("Bearer ").unwrap_or(value);
    rest.is_empty() || rest == "*" || rest.starts_with('$')
}

/// Reads `apiKey` as `api-key`.
fn is_secret_name(name: &str) -> bool {
    let mut words = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && follows_lower_case {
            words.push('-');
        }
        follows_lower_case = letter.is_ascii_lowercase();
        words.push(letter.to_ascii_lowercase());
    }
    is_credential(&words) || words.split(['-', '_']).any(|word| ["pass", "pat", "pwd"].contains(&word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_with_a_secrets_name_is_removed() {
        let mut settings = json!({
            "env": { "GITHUB_TOKEN": "short", "DB_PASS": "x", "DB_PASSWORD": 1234, "MODE": "fast" },
            "headers": { "Authorization": "Bearer 1" },
            "api-key": ["gemini=1"],
        });
        assert_eq!(remove_secrets(&mut settings).len(), 5);
        assert_eq!(settings, json!({ "env": { "MODE": "fast" }, "headers": {} }));
    }

    #[test]
    fn a_secret_within_a_text_is_masked_and_the_rest_stays() {
        for form in [
            "postgres://app:@@@@db/app",
            "https://@@@@a.test/",
            "https://a.test/mcp?page=1&apiKey=@@@&x=1",
            r#"{"Authorization":"Bearer @@@","Version":"1"}"#,
            r#"{"apiKey": "@@@"}"#,
            "X-Gw-Key: @@@",
            "Server=x;Password=@@@;",
            "curl -H 'Authorization: Bearer @@@' -u me:@@@ a.test",
            "serve --api-key @@@ --port 80",
            "--token=@@@",
            "Bash(PGPASSWORD=@@@ psql:*)",
            "${API_KEY:-@@@}",
        ] {
            let mut settings = json!({ "setting": form.replace("@@@", "süßes1") });
            assert_eq!(remove_secrets(&mut settings), ["setting"], "{form}");
            assert_eq!(settings["setting"], form.replace("@@@", WITHHELD));
        }
    }

    #[test]
    fn an_argument_after_a_secret_flag_is_masked() {
        let mut settings = json!({ "args": ["--api-key", "1", "--port", "80"] });
        remove_secrets(&mut settings);
        assert_eq!(settings["args"], json!(["--api-key", WITHHELD, "--port", "80"]));
    }

    #[test]
    fn ordinary_settings_stay() {
        let original = json!({
            "model": "opus",
            "env": { "MAX_THINKING_TOKENS": "8000", "TOKEN": "${TOKEN}" },
            "headers": { "Authorization": "Bearer ${TOKEN}" },
            "env_key": "MY_API_KEY",
            "env_http_headers": { "X-Api-Key": "MY_API_KEY" },
            "model_auto_compact_token_limit": 100,
            "permissions": { "allow": ["Bash(gh auth:*)", "WebFetch(domain:a.test)", "Read(./secrets/**)"] },
        });
        let mut settings = original.clone();
        assert_eq!(remove_secrets(&mut settings), Vec::<String>::new());
        assert_eq!(settings, original);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn masking_a_second_time_changes_nothing(text in "(key|token|Bearer |--|-u |://|[=:@ &é\"a$]){0,12}") {
            if let Some(once) = masked(&text) {
                prop_assert_eq!(masked(&once), None);
            }
        }
    }
}
