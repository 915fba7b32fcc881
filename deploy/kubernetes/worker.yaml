apiVersion: apps/v1
kind: Deployment
metadata:
  name: scenefind-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: worker}
    spec:
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: scenefind
          args: [worker, --threads, "2"]
          envFrom:
            - secretRef: {name: scenefind}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "2", memory: 1536Mi}
            limits: {memory: 6Gi} # The one-time model compilation needs more memory than inference.
          volumeMounts:
            - {name: media, mountPath: /media, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: media
          persistentVolumeClaim: {claimName: scenefind-media, readOnly: true}
        - name: cache
          emptyDir: {}
---
# A busy worker uses all its cores and an idle worker none, so CPU utilization approximates the queue length.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: scenefind-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scenefind-worker}
  minReplicas: 1
  maxReplicas: 16
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
  behavior:
    # A new worker first compiles the model. That CPU load must not trigger another scale-up.
    scaleUp: {stabilizationWindowSeconds: 600}
