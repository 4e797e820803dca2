//! What programs expect of any machine.

use super::FAILS;
use crate::lab::{Ran, Rig};

pub fn programs_run_from_the_temporary_folders_and_from_the_users_own_bin(rig: &Rig) {
    let script = "for folder in /tmp /var/tmp; do cp /usr/bin/perl $folder; $folder/perl -e 'print 1'; done
        mkdir -p ~/.local/bin; cp /usr/bin/perl ~/.local/bin/mine; mine -e 'print 2'";
    assert_eq!(rig.run("", script).ok().out, "112");
}

pub fn the_time_zone_the_shell_and_the_colours_are_known(rig: &Rig) {
    let mut command = rig.command("", "date +%z; echo $COLORTERM; $SHELL -c 'echo a shell'");
    command.env("TZ", "IST-5:30").env("COLORTERM", "truecolor").env("SHELL", rig.path("home/bin/fish"));
    assert_eq!(Ran::of(&mut command).ok().out, "+0530\ntruecolor\na shell\n");
}

pub fn a_repository_shows_none_of_its_credentials(rig: &Rig) {
    let secrets = "[remote \"origin\"]\nurl = https://me:s3cret@a.test/r\n[http]\nextraheader = Authorization: s3cret\n";
    let setup = "git init -q work; mkdir work/.git/modules; git init -q --separate-git-dir work/.git/modules/lib work/lib";
    Ran::of(rig.program("sh").args(["-ec", setup])).ok();
    let configs = ["work/.git/config", "work/.git/modules/lib/config"];
    for config in configs {
        rig.write(config, rig.read(config) + secrets);
    }
    let before = configs.map(|config| rig.read(config));
    let script = format!(
        "{FAILS}; grep -o 'https://[a-z./]*' .git/config; fails grep -rqs s3cret . /workspace/ /run/egressd"
    );
    // A read-only workspace is the folder itself, in which a config is covered where it lies.
    let read_only = rig.run("--workspace work", &format!("{script}; fails mv .git/modules/lib .git/aside"));
    assert_eq!(read_only.ok().out, "https://a.test/r\n");
    let writable = rig
        .run("--workspace work --writable", &format!("{script}; grep -o 'https://[a-z./]*' lib/.git/config"));
    assert_eq!(writable.ok().out, "https://a.test/r\n".repeat(2));
    assert_eq!(configs.map(|config| rig.read(config)), before);
}
