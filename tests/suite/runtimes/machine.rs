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
    let config = "[remote \"origin\"]\nurl = https://me:s3cret@a.test/r\n[http]\nextraheader = Authorization: s3cret\n";
    rig.write("work/.git/config", config);
    rig.write("work/.git/modules/lib/config", config);
    let script = format!(
        "{FAILS}; cat .git/config; fails grep -r s3cret . /workspace/; fails mv .git/modules/lib .git/aside"
    );
    for flags in ["--workspace work", "--workspace work --writable"] {
        assert_eq!(rig.run(flags, &script).ok().out, "[remote \"origin\"]\nurl = https://a.test/r\n[http]\n");
    }
    assert_eq!(rig.read("work/.git/config"), config);
}
