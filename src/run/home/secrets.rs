//! Takes the secrets out of the user's settings before an agent gets them.

use serde_json::Value;
use url::Url;

use crate::policy::is_credential;
use crate::scan::Lexicon;

/// Removes each secret, and returns the dotted names of the settings that had one.
pub fn remove_secrets(settings: &mut Value) -> Vec<String> {
    let mut removed = Vec::new();
    remove_from(settings, "", &mut removed);
    removed
}

/// Whether the name or the value of a setting or a variable says that it is a secret.
pub fn is_secret(name: &str, value: &str) -> bool {
    let is_reference =
        value.is_empty() || value.contains("${") || name.ends_with("env_var") || name.ends_with("env_key");
    (is_secret_name(name) && !is_reference)
        || has_login(value)
        || !Lexicon::default().scan(value.as_bytes()).found.is_empty()
}

fn remove_from(value: &mut Value, path: &str, removed: &mut Vec<String>) {
    match value {
        Value::Object(settings) => settings.retain(|name, value| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let texts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let is_whole_secret = !texts.is_empty()
                && texts.iter().all(|text| text.as_str().is_some_and(|text| is_secret(name, text)));
            if is_whole_secret {
                removed.push(path);
            } else {
                remove_from(value, &path, removed);
            }
            !is_whole_secret
        }),
        Value::Array(items) => blank_arguments(items, path, removed),
        _ => {}
    }
}

/// A list may be a command line. A secret in one is blanked, so that the other arguments keep their places.
fn blank_arguments(items: &mut [Value], path: &str, removed: &mut Vec<String>) {
    let mut previous_flag = String::new();
    for item in items {
        let Value::String(word) = item else {
            remove_from(item, path, removed);
            continue;
        };
        let flag = std::mem::take(&mut previous_flag);
        // As in `--token=VALUE`, `TOKEN=VALUE` or `Authorization: VALUE`.
        let assignment = word.split_once(['=', ':']).filter(|(name, _)| !name.contains([' ', '(']));
        if assignment.is_some_and(|(name, value)| is_secret(name, value.trim()))
            || (!word.starts_with('-') && is_secret(&flag, word))
        {
            word.clear();
            removed.push(path.into());
        } else if word.starts_with('-') {
            previous_flag.clone_from(word);
        }
    }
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

fn has_login(text: &str) -> bool {
    let Ok(url) = Url::parse(text) else { return false };
    let has_user = url.scheme().starts_with("http") && !url.username().is_empty();
    has_user || url.password().is_some() || url.query_pairs().any(|(name, _)| is_secret_name(&name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_removed_by_name_and_by_value() {
        let mut settings = json!({
            "env": { "GITHUB_TOKEN": "short", "DB": "postgres://app:pw@db/app", "DB_PASS": "x", "MODE": "fast" },
            "mcp": { "url": "https://a.test/mcp?apiKey=1", "headers": { "Authorization": "Bearer 1" } },
            "api-key": ["gemini=1"],
            "args": ["serve", "--api-key", "1", "--token=2", "-e", "MY_SECRET=3", "--port", "80"],
        });
        assert_eq!(remove_secrets(&mut settings).len(), 9);
        let kept = json!({
            "env": { "MODE": "fast" },
            "mcp": { "headers": {} },
            "args": ["serve", "--api-key", "", "", "-e", "", "--port", "80"],
        });
        assert_eq!(settings, kept);
    }

    #[test]
    fn ordinary_settings_stay() {
        let original = json!({
            "model": "opus",
            "env": { "MAX_THINKING_TOKENS": "8000", "TOKEN": "${TOKEN}" },
            "env_key": "MY_API_KEY",
            "model_auto_compact_token_limit": 100,
            "permissions": { "allow": ["Bash(gh auth status:*)", "WebFetch(domain:a.test)"] },
        });
        let mut settings = original.clone();
        assert_eq!(remove_secrets(&mut settings), Vec::<String>::new());
        assert_eq!(settings, original);
    }
}
