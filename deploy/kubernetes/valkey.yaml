apiVersion: apps/v1
kind: Deployment
metadata:
  name: scenefind-valkey
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: valkey}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: valkey
          image: valkey/valkey:9-alpine
          # Persistence is disabled: lost tasks are resubmitted from the state in the engine.
          args: [valkey-server, --save, "", --requirepass, $(VALKEY_PASSWORD)]
          env:
            - name: VALKEY_PASSWORD
              valueFrom: {secretKeyRef: {name: scenefind, key: VALKEY_PASSWORD}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe: {tcpSocket: {port: valkey}}
---
apiVersion: v1
kind: Service
metadata:
  name: scenefind-valkey
spec:
  selector: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
# Only scenefind's pods in this namespace can connect. The cluster's network plugin must support NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scenefind-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: scenefind, app.kubernetes.io/component: valkey}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: scenefind}
      ports:
        - {protocol: TCP, port: 6379}
