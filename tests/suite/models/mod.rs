//! A model's API as a way out: what a request has the provider do, and what the provider has signed.

mod reading;
mod sdks;
mod signed;
mod tools;
mod urls;
mod websocket;

use serde_json::{Value, json};

use crate::lab::{Gateway, Lab, Ran, Reply, Tools};

const DOORS: [&str; 3] = ["https://a.test:PORT", "--http1.1 https://a.test:PORT", "http://a.test:PORT"];
const OWN_KEYS: &str = "forward_headers = ['authorization', 'x-api-key', 'x-goog-api-key']";

/// `a.test` is the provider, with these `keys`. `docs.test` may be read, and is never dialled.
fn allowlist(lab: &Lab, api: &str, keys: &str) -> String {
    lab.allow("a.test", &format!("api = '{api}'; {OWN_KEYS}; {keys}"))
        + &lab.allow("docs.test", "ports = [443]; methods = ['GET']")
}

fn serve<'a>(lab: &'a Lab, api: &str, keys: &str) -> Gateway<'a> {
    lab.serve(&allowlist(lab, api, keys))
}

/// `words` are a URL and more of curl's options.
fn post(lab: &Lab, gateway: &Gateway, words: &str, body: impl AsRef<[u8]>) -> Reply {
    lab.write("body", body);
    gateway.curl(&format!("{words} -H Content-Type:application/json --data-binary @body"))
}

fn ask(lab: &Lab, gateway: &Gateway, request: &Value) -> Reply {
    post(lab, gateway, "https://a.test:PORT/v1/messages", request.to_string())
}

fn with_image(url: &str) -> Value {
    json!({"messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": url}}]}]})
}

fn arrived(lab: &Lab) -> Value {
    serde_json::from_slice(&lab.origin.last().body.unwrap()).unwrap()
}

/// Runs Python with the vendors' SDKs as a client of the gateway, and returns the lines that it prints.
#[track_caller]
fn python(lab: &Lab, gateway: &Gateway, code: &str) -> Vec<String> {
    let mut python = lab.program(&Tools::python().path("python"));
    python.env("HTTPS_PROXY", format!("http://{}", gateway.proxy)).env("SSL_CERT_FILE", "state/bundle.pem");
    Ran::of(python.args(["-c", &lab.at(code)])).ok().out.lines().map(String::from).collect()
}
