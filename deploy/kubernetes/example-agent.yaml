apiVersion: v1
kind: Pod
metadata: { name: example, namespace: agents }
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  # A lookup fails at once, where the NetworkPolicy would leave it waiting.
  dnsPolicy: None
  dnsConfig: { nameservers: [127.0.0.1] }
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: agent
      image: curlimages/curl
      command: [curl, --silent, --show-error, --fail, "https://example.com/"]
      env:
        - name: https_proxy
          valueFrom:
            secretKeyRef: { name: example, key: proxy }
        - { name: CURL_CA_BUNDLE, value: /etc/egressd-ca/ca.pem }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: ca, mountPath: /etc/egressd-ca, readOnly: true }
  volumes:
    - name: ca
      configMap: { name: egressd-ca }
