# Apart, because whoever can start a pod in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: egressd
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    # It also bars hostNetwork, which no NetworkPolicy would hold.
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
