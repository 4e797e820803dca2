//! What a stand-in looks like, and one in a URL's path.

use serde_json::json;

use crate::lab::{Ran, Rig, Runtime};

const RANDOM: &str = "Zq8Lw2Nv7Rt4Yx1Bc6Hj3Km9";

fn rig() -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", ""));
    rig
}

#[test]
fn a_stand_in_begins_as_its_key_does_and_is_filled_whole() {
    let script =
        r#"echo $KEY; curl -so /dev/null -H "Authorization: Bearer $KEY" -d "$KEY" https://a.test:PORT/"#;
    for prefix in ["sk-ant-oat01-", "xoxb-", "ghp_", ""] {
        let key = format!("{prefix}{RANDOM}");
        let of_run = rig();
        let of_config = rig();
        of_config.write("allow.toml", of_config.allow("a.test", "credential = 'api'"));
        of_config.write("egressd.toml", "[credentials.api]\nsource = { env = 'KEY' }\nplaceholder = 'KEY'");

        for (rig, flags) in [(of_run, "--secret KEY@a.test"), (of_config, "--config egressd.toml")] {
            let ran = Ran::of(rig.command(flags, script).env("KEY", &key)).ok();
            assert!(ran.out.starts_with(&format!("{prefix}egressd")) && ran.err.is_empty(), "{ran:#?}");
            assert_eq!(rig.origin.last().header("authorization"), Some(&*format!("Bearer {key}")));
        }
    }
}

#[test]
fn the_summary_says_why_a_stand_in_in_a_path_was_not_filled() {
    let rig = rig();
    let mut command = rig.command("--secret BOT@a.test", "curl -s https://a.test:PORT/bot$BOT/getMe");
    let ran = Ran::of(command.env("BOT", format!("123456:{RANDOM}"))).ok();
    assert!(ran.err.contains("--secret 'BOT@a.test/bot{}'"), "{ran:#?}");
    assert!(rig.origin.last().target.starts_with("/bot123456:egressd"));
    rig.event(json!({"event": "done", "unfilled": "BOT"}));
}

#[test]
fn a_stand_in_is_filled_only_at_the_named_place_in_a_path() {
    let rig = rig();
    let key = format!("123456:{RANDOM}");
    let script = r#"curl -s "https://a.test:PORT/bot$BOT/save/$BOT?x=1"
        curl -s https://a.test:PORT/files/bot$BOT https://a.test:PORT/bot$BOT.txt http://a.test:PORT/bot$BOT/getMe"#;
    Ran::of(rig.command("--secret BOT@a.test/bot{}", script).env("BOT", &key)).ok();

    let targets = rig.origin.targets();
    assert!(
        targets[0].starts_with(&format!("/bot{key}/save/123456:egressd")) && targets[0].ends_with("?x=1")
    );
    assert!(targets.len() == 4 && !targets[1..].concat().contains(RANDOM), "{targets:#?}");
    rig.assert_never_written(RANDOM);
}
