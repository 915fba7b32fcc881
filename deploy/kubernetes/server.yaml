apiVersion: apps/v1
kind: Deployment
metadata:
  name: scenefind-server
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          image: scenefind
          args: [serve, --host, 0.0.0.0, --port, "9280"]
          envFrom:
            - secretRef: {name: scenefind}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 6Gi} # The one-time model compilation needs more memory than inference.
          env:
            - {name: SCENEFIND_SERVER_NAMES, value: scenefind}
            - name: SCENEFIND_API_KEY
              valueFrom: {secretKeyRef: {name: scenefind, key: SCENEFIND_API_KEY}}
          ports:
            - {name: http, containerPort: 9280}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          volumeMounts:
            - {name: media, mountPath: /media, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: media
          persistentVolumeClaim: {claimName: scenefind-media, readOnly: true}
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: scenefind
spec:
  selector: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 9280, targetPort: http}
