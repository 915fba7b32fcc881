apiVersion: batch/v1
kind: CronJob
metadata:
  name: scenefind-index
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # The next scheduled run resumes a failed one.
      template:
        metadata:
          labels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: index}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: index
              image: scenefind
              args: [index, /media, --json]
              envFrom:
                - secretRef: {name: scenefind}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 4Gi}
              volumeMounts:
                - {name: media, mountPath: /media, readOnly: true}
                - {name: cache, mountPath: /cache}
          volumes:
            - name: media
              persistentVolumeClaim: {claimName: scenefind-media, readOnly: true}
            - name: cache
              emptyDir: {}
