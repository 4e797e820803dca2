//! A real Kubernetes control plane on a host's loopback. It has no nodes, so its pods stay pending.

use serde_json::Value;

use super::PROGRAMS;
use super::host::Host;
use crate::lab::IMAGE;

/// The engine's network `pods` has these, so that a container can stand at a Service's address.
const SERVICES: &str = "10.96.0.128/25";

pub fn start(host: &Host) {
    host.write("plane/tokens", "lab,admin,admin,system:masters\n");
    host.write(
        "home/.kube/config",
        "{ current-context: lab, contexts: [{ name: lab, context: { cluster: lab, user: lab } }],
           clusters: [{ name: lab, cluster: { server: 'https://127.0.0.1:6443', insecure-skip-tls-verify: true } }],
           users: [{ name: lab, user: { token: lab } }], apiVersion: v1, kind: Config }",
    );
    // In containers, so that they end with the engine.
    host.sh(&format!(
        "docker network create --subnet 10.96.0.0/24 --ip-range 10.96.0.0/25 pods
        cp home/.kube/config plane; cd plane
        openssl ecparam -genkey -name prime256v1 -noout -out accounts.key
        start() {{
            docker run -d --name $1 --network host -v {PROGRAMS}:/usr/local/bin:ro -v $PWD:/plane -w /plane {IMAGE} \"$@\"
        }}
        start etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
            --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 \
            --initial-cluster default=http://127.0.0.1:2380
        start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir . --token-auth-file tokens \
            --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
            --service-cluster-ip-range {SERVICES} --service-account-issuer lab \
            --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
        curl -fsk --retry 120 --retry-delay 1 --retry-all-errors --oauth2-bearer lab https://127.0.0.1:6443/readyz ||
            {{ docker logs etcd; docker logs kube-apiserver; exit 1; }}
        start kube-controller-manager --kubeconfig config --secure-port 0 --leader-elect=false \
            --controllers statefulset,deployment,replicaset,serviceaccount,disruption"
    ))
    .ok();
}

/// `what` is for `kubectl get`.
#[track_caller]
pub fn get(host: &Host, namespace: &str, what: &str) -> Value {
    serde_json::from_str(&host.sh(&format!("kubectl -n {namespace} get {what} -o json")).ok().out).unwrap()
}
