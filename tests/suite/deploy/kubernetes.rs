//! The manifests: a real API server judges them, and their pods run on the real image. No network plugin takes part.

use std::fs;

use serde_json::{Value, json};

use super::cluster::{self, get};
use super::host::{ALLOWLIST, Host};
use super::kubelet::{self, items, text};
use super::{commands_under, swap};
use crate::lab::{Gateway, IMAGE, Lab, eventually};

const AGENT: &str = "deploy/kubernetes/example-agent.yaml";
const REPLICAS: [&str; 3] = ["egressd-0", "egressd-1", "egressd-2"];

#[test]
fn a_swapped_config_map_reloads_though_size_and_time_are_the_same() {
    for allowlists in ["allow.toml", "."] {
        let lab = Lab::new();
        fs::create_dir(lab.path("policy")).unwrap();
        let allow_only = |host| {
            let config = ("config".into(), format!("allowlists = '{allowlists}'"));
            kubelet::project(
                &lab.path("policy"),
                &[config, ("allow.toml".into(), lab.allow(host, ""))],
                0o644,
            );
        };
        allow_only("a.test");
        let gateway = Gateway::start(&lab, &format!("--config policy/config {}", lab.upstream_flags()));
        for (old, new) in [("a.test", "b.test"), ("b.test", "c.test")] {
            allow_only(new);
            eventually(|| gateway.curl(&format!("http://{new}:PORT/{new}")).status == 200);
            gateway.curl(&format!("http://{old}:PORT/refused")).refused("host_not_allowed");
        }
        assert_eq!(lab.origin.targets(), ["/b.test", "/c.test"]);
    }
}

#[test]
fn the_manifests_are_admitted_and_their_pods_serve_an_agent() {
    Host::with(|host| {
        cluster::start(host);
        host.build_image();
        // Pod Security speaks of a StatefulSet only in warnings.
        assert_eq!(host.sh(commands_under("Kubernetes")).ok().err, "");
        eventually(|| get(host, "egressd", "pdb egressd")["status"]["expectedPods"] == 3);
        the_server_is_strict(host);
        selectors_find_the_replicas(host);

        start_store(host);
        // The Service leads to one replica, and the token comes from another.
        let service = get(host, "egressd", "service egressd")["spec"].take();
        start_replica(host, "egressd-0", "");
        start_replica(host, "egressd-1", &format!("--ip={} ", text(&service["clusterIP"])));
        host.start_origin("pods");
        host.write(AGENT, swap(&host.read(AGENT), "example.com", "a.test"));
        let start_agent = swap(
            commands_under("Starting an agent"),
            "kubectl -n egressd exec egressd-0 --",
            "docker exec egressd-0",
        );
        assert_eq!(host.sh(&start_agent).ok().err, "");
        let agent = || kubelet::run(host, "agents", "example", &format!("--rm {IMAGE}"));
        assert!(agent().err.contains("403"));
        host.assert_nothing_left();

        host.write("deploy/kubernetes/policy/allowlist.toml", ALLOWLIST);
        host.sh("kubectl apply -k deploy/kubernetes").ok();
        kubelet::sync_volumes(host, "egressd", "egressd-1");
        eventually(|| host.engine().cli("logs egressd-1").err.contains("reloaded"));
        assert_eq!(agent().ok().out, "ok");
        let without_token = format!("curl -sS --proxy {}:3128 https://a.test/", text(&service["clusterIP"]));
        host.sh(&without_token).fails(56, "407");
        host.sh("docker exec egressd-0 egressd agents block example").ok();
        eventually(|| host.sh("docker exec egressd-1 egressd agents list").out.contains("blocked"));
        assert!(agent().err.contains("403"));
        assert_eq!(host.origin.targets(), ["/"]);

        host.sh("docker stop egressd-1; docker rm egressd-1").ok();
        start_replica(host, "egressd-1", "");
        let log = host.sh("docker exec egressd-1 egressd log verify").ok().out;
        assert!(log.contains("sealed"), "{log}");
        assert!(
            host.sh("docker exec egressd-1 egressd log show --agent example").ok().out.contains("a.test")
        );
    });
}

fn the_server_is_strict(host: &Host) {
    for (flaw, complaint) in [("hostNetwork: true", "violates PodSecurity"), ("typo: 1", "unknown field")] {
        host.write("flawed.yaml", swap(&host.read(AGENT), "restartPolicy: Never", flaw));
        for namespace in ["agents", "egressd"] {
            host.sh(&format!(
                "sed 's/namespace: agents/namespace: {namespace}/' flawed.yaml | kubectl apply -f -"
            ))
            .fails(1, complaint);
        }
    }
}

fn selectors_find_the_replicas(host: &Host) {
    let spec = |namespace, what| get(host, namespace, what)["spec"].take();
    let (service, closed) = (spec("egressd", "service egressd"), spec("agents", "netpol only-the-gateway"));
    let entrance = spec("egressd", "netpol gateway");
    assert_eq!((&closed["podSelector"], &closed["policyTypes"]), (&json!({}), &json!(["Ingress", "Egress"])));
    assert!(closed["ingress"].is_null());
    let [exit] = items(&closed["egress"]).collect::<Vec<_>>()[..] else { panic!("{closed}") };
    let [peer] = items(&exit["to"]).collect::<Vec<_>>()[..] else { panic!("{exit}") };

    for labels in
        [&service["selector"], &peer["podSelector"]["matchLabels"], &entrance["podSelector"]["matchLabels"]]
    {
        assert_eq!(selected(host, "pods", labels), REPLICAS);
    }
    let door = &entrance["ingress"][0];
    assert_eq!(selected(host, "namespaces", &peer["namespaceSelector"]["matchLabels"]), ["egressd"]);
    assert_eq!(
        selected(host, "namespaces", &door["from"][0]["namespaceSelector"]["matchLabels"]),
        ["agents"]
    );
    let proxy = port(&spec("egressd", "pod egressd-0")["containers"][0], &service["ports"][0]["targetPort"]);
    assert_eq!(service["ports"][0]["port"], proxy);
    assert_eq!([&exit["ports"], &door["ports"]], [&json!([{"port": proxy, "protocol": "TCP"}]); 2]);
}

fn selected(host: &Host, kind: &str, labels: &Value) -> Vec<String> {
    let labels: Vec<_> =
        labels.as_object().unwrap().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let found = get(host, "egressd", &format!("{kind} -l {}", labels.join(",")));
    items(&found["items"]).map(|item| text(&item["metadata"]["name"]).into()).collect()
}

fn port(container: &Value, name: &Value) -> Value {
    items(&container["ports"]).find(|port| port["name"] == *name).unwrap()["containerPort"].clone()
}

fn start_store(host: &Host) {
    let spec = |what: &str| get(host, "egressd", what)["spec"].take();
    let (service, closed) = (spec("service store"), spec("netpol store"));
    eventually(|| !selected(host, "pods", &service["selector"]).is_empty());
    let [pod] = &selected(host, "pods", &service["selector"])[..] else { panic!("{service}") };
    assert_eq!(selected(host, "pods", &closed["podSelector"]["matchLabels"]), [pod.as_str()]);
    let door = &closed["ingress"][0];
    assert_eq!(selected(host, "pods", &door["from"][0]["podSelector"]["matchLabels"]), REPLICAS);
    let own = port(&spec(&format!("pod {pod}"))["containers"][0], &service["ports"][0]["targetPort"]);
    assert_eq!([&service["ports"][0]["port"], &door["ports"][0]["port"]], [&own; 2]);

    host.engine().import("redis", "add /usr/bin/redis-server", &[]);
    kubelet::run(host, "egressd", pod, "--network-alias=store --detach redis").ok();
    let ping = format!("redis-cli -h {} ping", host.address_of(pod, "pods"));
    eventually(|| host.sh(&ping).out.contains("NOAUTH"));
}

/// Returns when each of its probes has passed.
fn start_replica(host: &Host, name: &str, flags: &str) {
    kubelet::run(host, "egressd", name, &format!("{flags}--detach egressd")).ok();
    let container = get(host, "egressd", &format!("pod {name}"))["spec"]["containers"][0].take();
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"])
    {
        eventually(|| {
            assert_eq!(
                host.inspect(name)["State"]["Running"],
                true,
                "{:#?}",
                host.sh(&format!("docker logs {name}"))
            );
            let (address, port) = (host.address_of(name, "pods"), port(&container, &probe["port"]));
            host.sh(&format!("curl -fs http://{address}:{port}{}", text(&probe["path"]))).code == 0
        });
    }
}
