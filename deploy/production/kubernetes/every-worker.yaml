apiVersion: apps/v1
kind: Deployment
metadata: { name: every-worker }
spec:
  template:
    metadata:
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # A service named turnlog-kafka would otherwise set TURNLOG_KAFKA_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { fsGroup: 10001 }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: trusted, configMap: { name: turnlog-public-keys } }
      containers:
        - name: turnlog
          ports: [{ name: metrics, containerPort: 9464 }]
          startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 15, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, periodSeconds: 5, timeoutSeconds: 5 }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: trusted, mountPath: /trusted, readOnly: true }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
            readOnlyRootFilesystem: true
