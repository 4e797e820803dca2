//! Chromium, and the NSS database that makes it trust the gateway.

use serde_json::json;

use super::{assert_inspected, rig};

#[test]
fn chromium_loads_a_page_and_its_script() {
    let rig = rig();
    rig.write("site/page.html", rig.at("<body><script src='https://b.test:PORT/files/script'></script>"));
    rig.write("site/script", "document.write(6 * 7, ' from the script')");
    let script = "chromium --headless --no-sandbox --disable-background-networking --dump-dom \
        https://a.test:PORT/files/page.html";
    let ran = rig.run("", script).ok();
    assert!(ran.out.contains("42 from the script"), "{ran:#?}");
    assert_inspected(&rig, "GET", "/files/page.html");
    assert_inspected(&rig, "GET", "/files/script");
    assert!(!ran.err.contains("certificate_rejected"), "{ran:#?}");
    assert_eq!(json!(rig.events(json!({"event": "bypass"}))), json!([]));
}

#[test]
fn the_nss_database_is_sound_and_takes_more_roots() {
    let script = r#"python3 -c "import sqlite3; print(*sqlite3.connect('.pki/nssdb/cert9.db').execute('pragma integrity_check'))"
        certutil -d sql:.pki/nssdb -A -n lab -t C,, -i /inputs/origin-ca.pem
        certutil -d sql:.pki/nssdb -L | awk '/C,,/ { print $1 }' | sort"#;
    assert_eq!(rig().run("--input origin-ca.pem", script).ok().out, "('ok',)\negressd\nlab\n");
}
