# What the replicas share. It needs no disk: if it comes back empty, they put the blocks and revocations back.
apiVersion: apps/v1
kind: Deployment
metadata: { name: store, namespace: egressd }
spec:
  # Two at once would divide the replicas between them.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: store }
  template:
    metadata:
      labels: { app.kubernetes.io/name: store }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: store
          image: redis:7.2
          # At its own limit it refuses writes, which is better than being killed at the pod's.
          command: [redis-server, --save, "", --maxmemory, 768mb, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: egressd-keys, key: store.password }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: redis }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata: { name: store, namespace: egressd }
spec:
  selector: { app.kubernetes.io/name: store }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
