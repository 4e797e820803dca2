# Nothing in, and nothing out but to the proxy. Not to the cluster's DNS either, which would carry data to any domain.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-the-gateway, namespace: agents }
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: egressd }
          podSelector:
            matchLabels: { app.kubernetes.io/name: egressd }
      ports: [{ port: 3128 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: gateway, namespace: egressd }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: egressd }
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: agents }
      ports: [{ port: 3128 }]
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: 9128 }]
---
# Whoever can write to the store can approve a request, or lift a block.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: store, namespace: egressd }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: store }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: egressd }
      ports: [{ port: 6379 }]
