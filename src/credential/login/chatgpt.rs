//! The ChatGPT login of Codex, in `~/.codex/auth.json`.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Client, LoginStandIn, Tokens, secret_in};

/// The public OAuth client that the login was issued to.
const CLIENT_ID: &str = "app_EMoamEEZ73f0CkXaXp7hrann";
/// The claim of the ID token that describes the account.
const ACCOUNT_CLAIM: &str = "https://api.openai.com/auth";
/// Codex refreshes this often if the access token does not say when it expires.
const REFRESH_INTERVAL: SignedDuration = SignedDuration::from_hours(8 * 24);

pub const CLIENT: Client = Client {
    name: "chatgpt-login",
    api_host: "chatgpt.com",
    token_url: "https://auth.openai.com/oauth/token",
    login_command: "codex login",
    folder: ".codex",
    folder_variable: "CODEX_HOME",
    file_name: "auth.json",
    read_tokens,
    refresh_request,
    apply_answer,
    refresh_locks,
    write_lock: None,
    stand_in,
    api_key_file: |login| login.file.clone(),
    api_key_name: "OPENAI_API_KEY",
};

fn read_tokens(stored: &Value) -> Option<Tokens> {
    if stored["auth_mode"] == "apikey" {
        return None;
    }
    let tokens = &stored["tokens"];
    let stated =
        claims(&tokens["access_token"])["exp"].as_i64().and_then(|exp| Timestamp::from_second(exp).ok());
    let refreshed = stored["last_refresh"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    Some(Tokens {
        access: secret_in(&tokens["access_token"])?,
        refresh: secret_in(&tokens["refresh_token"]),
        expires: stated.or_else(|| refreshed?.checked_add(REFRESH_INTERVAL).ok()),
    })
}

fn refresh_request(_: &Value, refresh_token: &str) -> Value {
    json!({ "client_id": CLIENT_ID, "grant_type": "refresh_token", "refresh_token": refresh_token })
}

fn apply_answer(stored: &mut Value, answer: &Value, now: Timestamp) {
    for name in ["id_token", "access_token", "refresh_token"] {
        if answer[name].is_string() {
            stored["tokens"][name] = answer[name].clone();
        }
    }
    stored["last_refresh"] = now.to_string().into();
}

/// Codex takes no lock, but reads its file again before it refreshes. This one keeps two gateways apart.
fn refresh_locks(folder: &Path) -> Vec<PathBuf> {
    vec![folder.join("auth.json.lock")]
}

/// Codex reads the plan and the account from the ID token, so it gets an unsigned one with just those.
fn stand_in(stored: &Value, stand_in: &str) -> LoginStandIn {
    let real = claims(&stored["tokens"]["id_token"]);
    let mut account = serde_json::Map::new();
    for name in ["chatgpt_plan_type", "chatgpt_account_id", "chatgpt_user_id", "chatgpt_account_is_fedramp"] {
        account.extend(real[ACCOUNT_CLAIM].get(name).map(|value| (name.to_owned(), value.clone())));
    }
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let header = encode(json!({ "alg": "none", "typ": "JWT" }));
    let payload = encode(json!({ "email": real["email"], ACCOUNT_CLAIM: account }));
    let login = json!({
        "auth_mode": "chatgpt",
        "tokens": {
            "id_token": format!("{header}.{payload}.none"),
            "access_token": stand_in,
            "refresh_token": stand_in,
            "account_id": stored["tokens"]["account_id"],
        },
        "last_refresh": Timestamp::now().to_string(),
    });
    let file = Path::new(CLIENT.folder).join(CLIENT.file_name);
    LoginStandIn { home_files: vec![(file, login.to_string())], ..LoginStandIn::default() }
}

/// The payload of a JWT from the user's own file, unverified. It is null if the text is no JWT.
fn claims(token: &Value) -> Value {
    let payload = token.as_str().and_then(|token| token.split('.').nth(1)).unwrap_or_default();
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}
