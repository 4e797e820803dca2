apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - network-policies.yaml
  - gateway.yaml
  - store.yaml
images:
  - name: egressd
    newName: registry.example.com/egressd
    newTag: 0.1.0
configMapGenerator:
  - name: egressd-policy
    namespace: egressd
    files: [policy/egressd.toml, policy/allowlist.toml]
    # Under a steady name, a change reloads the replicas and does not restart them.
    options: { disableNameSuffixHash: true }
