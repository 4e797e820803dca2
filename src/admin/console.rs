//! The console's files. They hold no data, which all comes from the API, and so need no login.

pub const PATH: &str = "/console/";

/// No inline script, nothing from elsewhere, no frame, and no way to turn text into markup.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! scripts {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("console/", $name)))),*] };
}

/// With its type.
pub fn file(name: &str) -> Option<(&'static str, &'static str)> {
    let scripts = scripts!(
        "agents.js",
        "allowlist.js",
        "api.js",
        "approvals.js",
        "changes.js",
        "chart.js",
        "detail.js",
        "dom.js",
        "events.js",
        "main.js",
        "runs.js"
    );
    match name {
        "" => Some(("text/html; charset=utf-8", include_str!("console/index.html"))),
        "style.css" => Some(("text/css; charset=utf-8", include_str!("console/style.css"))),
        "icon.svg" => Some(("image/svg+xml", include_str!("console/icon.svg"))),
        _ => scripts
            .into_iter()
            .find(|(known, _)| *known == name)
            .map(|(_, text)| ("text/javascript; charset=utf-8", text)),
    }
}
