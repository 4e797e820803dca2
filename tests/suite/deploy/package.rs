//! The Debian package and its unit, under the real dpkg and a real systemd in a container.

use super::host::Host;
use super::{commands_under, swap};
use crate::lab::{Ran, eventually};

/// With empty targets, systemd starts nothing else. It has no journal, so the unit's words go to a file.
const SYSTEM: &str = r"
    add $(printf '/usr/bin/%s ' dpkg dpkg-deb dpkg-split systemctl systemd-analyze systemd-sysusers tar)
    add /lib/systemd/systemd $(ls /lib/systemd/systemd-executor || :)
    cp -L --parents $(ldd $RELEASE | grep -o '/[^ ]*') .
    mkdir -p etc/systemd/system/egressd.service.d lib/systemd/system usr/bin var/lib/dpkg var/log var/tmp tmp
    ln -s /bin/true usr/bin/ldconfig; rm bin/dpkg*
    echo root:x:0:0::/:/bin/sh >etc/passwd; echo root:x:0: >etc/group; echo ID=debian >etc/os-release
    for name in sysinit basic multi-user network-online; do printf '[Unit]\nDescription=-\n' >lib/systemd/system/$name.target; done
    printf '[Service]\nStandardOutput=append:/var/log/egressd\n' >etc/systemd/system/egressd.service.d/log.conf";

/// Its cgroups are beneath the container's own.
const BOOT: &str = "cd /sys/fs/cgroup; if [ -d systemd ]; then cd systemd; fi; mount -o remount,bind,rw $PWD
    exec /lib/systemd/systemd --unit multi-user.target";

fn on_system(host: &Host, script: &str) -> Ran {
    host.write("script", script);
    host.sh("docker exec -w /lab system sh -e script")
}

fn boot(host: &Host) {
    let script = format!("RELEASE={}; {SYSTEM}", host.path("target/release/egressd").display());
    host.engine().import_with_tools("system", &script, &[]);
    host.sh(&format!(
        "docker run -dt --name system --network host --cgroupns private --cap-add SYS_ADMIN --tmpfs /run \
            --security-opt apparmor=unconfined -e container=docker -v $PWD:/lab:ro system sh -ec '{BOOT}'"
    ))
    .ok();
    eventually(|| {
        assert_eq!(host.inspect("system")["State"]["Running"], true, "{:#?}", host.sh("docker logs system"));
        on_system(host, "systemctl is-system-running").code == 0
    });
}

#[test]
fn the_package_installs_serves_under_systemd_and_leaves_only_its_log() {
    Host::with(|host| {
        let (build, _) = commands_under("A Debian package").split_once("sudo apt-get install").unwrap();
        host.sh(&format!("export DPKG_DEB_COMPRESSOR_TYPE=none\n{build}")).ok();
        boot(host);
        // Its libraries are there, but dpkg has no record of them.
        let install = || on_system(host, "/usr/bin/dpkg --force-depends --install egressd_*.deb").ok();
        install();
        on_system(
            host,
            "cd /usr/share; test -s man/man1/egressd.1.gz -a -s bash-completion/completions/egressd",
        )
        .ok();
        assert_eq!(on_system(host, "egressd check").ok().err, "");
        assert_eq!(on_system(host, "systemd-analyze verify --man=no egressd.service").ok().err, "");
        on_system(host, "systemd-analyze security --offline=true --threshold=15 egressd.service").ok();

        let [start, show_log] = commands_under("systemd").lines().collect::<Vec<_>>()[..] else { panic!() };
        on_system(host, &swap(start, "sudo ", "")).ok();
        let said = || on_system(host, "cat /var/log/egressd").out;
        eventually(|| said().contains("is ready"));
        let status = on_system(host, "cat /proc/$(systemctl show -P MainPID egressd)/status").ok().out;
        assert!(status.contains("CapBnd:\t0000000000000000") && !status.contains("Uid:\t0"), "{status}");

        let mounts = on_system(host, "cat /proc/$(systemctl show -P MainPID egressd)/mounts").ok().out;
        assert!(mounts.lines().any(|mount| mount.contains(" / ") && mount.contains(" ro,")), "{mounts}");

        let fetch = || host.sh(&host.at("curl -fsS --proxy 127.0.0.1:3128 http://a.test:PORT/"));
        host.start_services();
        fetch().fails(22, "403");
        host.assert_nothing_left();
        host.write("allow.toml", host.allow("a.test", ""));
        on_system(host, "cat allow.toml >>/etc/egressd/allowlist.toml; systemctl reload egressd").ok();
        eventually(|| fetch().out == "ok");

        // An upgrade restarts it, and keeps the edited allowlist.
        install();
        eventually(|| said().matches("is ready").count() == 2);
        assert_eq!(fetch().ok().out, "ok");
        let show_log = format!("su -s /bin/sh egressd -c '{}'", swap(show_log, "sudo -u egressd ", ""));
        assert!(on_system(host, &show_log).ok().out.contains("a.test"));

        on_system(host, "cp /usr/bin/egressd /; /usr/bin/dpkg --purge egressd; test ! -e /etc/egressd").ok();
        assert_eq!(fetch().code, 7);
        on_system(host, "/egressd log verify --sealed --state-dir /var/lib/egressd").ok();
    });
}
