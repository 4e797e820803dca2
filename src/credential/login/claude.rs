//! The login of Claude Code, in `~/.claude/.credentials.json`.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Client, Login, LoginStandIn, Tokens, home, secret_in};

/// The public OAuth client that the login was issued to.
const CLIENT_ID: &str = "9d1c250a-e61b-44d9-88ed-5944d1962f5e";
const SECTION: &str = "claudeAiOauth";
const TOKEN_PREFIX: &str = "sk-ant-oat01-";
/// How long a token is taken to last if the answer leaves out `expires_in`.
const UNSTATED_LIFETIME_SECONDS: i64 = 3600;

pub const CLIENT: Client = Client {
    name: "claude-login",
    api_host: "api.anthropic.com",
    token_url: "https://platform.claude.com/v1/oauth/token",
    login_command: "claude auth login",
    folder: ".claude",
    folder_variable: "CLAUDE_CONFIG_DIR",
    file_name: ".credentials.json",
    read_tokens,
    refresh_request,
    apply_answer,
    refresh_locks,
    write_lock: Some(".storage-write.lock"),
    stand_in,
    api_key_file,
    api_key_name: "primaryApiKey",
};

fn read_tokens(stored: &Value) -> Option<Tokens> {
    let login = &stored[SECTION];
    Some(Tokens {
        access: secret_in(&login["accessToken"])?,
        refresh: secret_in(&login["refreshToken"]),
        expires: login["expiresAt"].as_i64().and_then(|millis| Timestamp::from_millisecond(millis).ok()),
    })
}

fn refresh_request(stored: &Value, refresh_token: &str) -> Value {
    let mut request =
        json!({ "grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": CLIENT_ID });
    if let Some(scopes) = scopes(stored) {
        request["scope"] = scopes.into();
    }
    request
}

fn apply_answer(stored: &mut Value, answer: &Value, now: Timestamp) {
    let login = &mut stored[SECTION];
    login["accessToken"] = answer["access_token"].clone();
    if answer["refresh_token"].is_string() {
        login["refreshToken"] = answer["refresh_token"].clone();
    }
    let seconds = answer["expires_in"].as_i64().unwrap_or(UNSTATED_LIFETIME_SECONDS);
    login["expiresAt"] = now.as_millisecond().saturating_add(seconds.saturating_mul(1000)).into();
    if let Some(granted) = answer["scope"].as_str() {
        login["scopes"] = granted.split_whitespace().collect();
    }
}

fn refresh_locks(folder: &Path) -> Vec<PathBuf> {
    let mut beside_folder = folder.canonicalize().unwrap_or(folder.into()).into_os_string();
    beside_folder.push(".lock");
    vec![folder.join(".oauth_refresh.lock"), beside_folder.into()]
}

/// Claude Code never tries to refresh a token that it was given in a variable.
fn stand_in(stored: &Value, stand_in: &str) -> LoginStandIn {
    let text = |key: &str| stored[SECTION][key].as_str().map(String::from);
    let variables = [
        ("CLAUDE_CODE_OAUTH_TOKEN", Some(format!("{TOKEN_PREFIX}{stand_in}"))),
        ("CLAUDE_CODE_OAUTH_SCOPES", scopes(stored)),
        ("CLAUDE_CODE_SUBSCRIPTION_TYPE", text("subscriptionType")),
        ("CLAUDE_CODE_RATE_LIMIT_TIER", text("rateLimitTier")),
    ];
    let variables =
        variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    LoginStandIn { variables, ..LoginStandIn::default() }
}

/// A login with a Console account leaves an API key in `.claude.json`, which moves with the client's folder.
fn api_key_file(login: &Login) -> PathBuf {
    let is_moved = login.folder() != home().join(CLIENT.folder);
    let folder = if is_moved { login.folder().into() } else { home() };
    folder.join(".claude.json")
}

/// The login's scopes, with spaces between them.
fn scopes(stored: &Value) -> Option<String> {
    let scopes: Vec<_> = stored[SECTION]["scopes"].as_array()?.iter().filter_map(Value::as_str).collect();
    (!scopes.is_empty()).then(|| scopes.join(" "))
}
