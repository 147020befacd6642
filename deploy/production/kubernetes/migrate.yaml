apiVersion: batch/v1
kind: Job
metadata: { name: turnlog-migrate }
spec:
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: turnlog
          image: turnlog
          args: [migrate]
          envFrom: [{ configMapRef: { name: turnlog } }, { secretRef: { name: turnlog-migrate } }]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
