# A StatefulSet, so that each replica's audit log is on a volume that outlives its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: egressd, namespace: egressd }
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: egressd }
  serviceName: egressd
  template:
    metadata:
      labels: { app.kubernetes.io/name: egressd }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # 5 seconds to leave the Service, 30 for open exchanges and 3 for sinks.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: egressd }
      containers:
        - name: egressd
          image: egressd
          args: [serve]
          ports:
            - { name: proxy, containerPort: 3128 }
            - { name: admin, containerPort: 9128 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # With a subPath, it would never change.
            - { name: policy, mountPath: /etc/egressd, readOnly: true }
            - { name: keys, mountPath: /etc/egressd-keys, readOnly: true }
            - { name: state, mountPath: /var/lib/egressd }
      volumes:
        - name: policy
          configMap: { name: egressd-policy }
        - name: keys
          secret: { secretName: egressd-keys, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 16Gi }
---
apiVersion: v1
kind: Service
metadata: { name: egressd, namespace: egressd }
spec:
  selector: { app.kubernetes.io/name: egressd }
  ports:
    - { name: proxy, port: 3128, targetPort: proxy }
    - { name: admin, port: 9128, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: egressd, namespace: egressd }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: egressd }
