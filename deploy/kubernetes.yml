# respguard as a sidecar (Kubernetes 1.29 or later): it starts before the application and stops after it.
# Replace the two images and the upstream, then:
#   kubectl create secret generic respguard --from-literal=admin-token=choose-one
#   kubectl apply -f deploy/kubernetes.yml
apiVersion: v1
kind: ConfigMap
metadata:
  name: respguard
data:
  respguard.yml: |
    listen: 127.0.0.1:6380   # this pod alone
    upstream: redis:6379
    admin: 0.0.0.0:9380      # for the kubelet and Prometheus
    threads: 1
    mode: observe
    limits:                  # well below the container's memory limit
      client_buffer: 128MiB
      total_buffer: 256MiB
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9380"
    spec:
      containers:
        - name: app
          image: registry.example.com/app:1
          env:
            - {name: REDIS_URL, value: "redis://127.0.0.1:6380"}
      initContainers:
        - name: respguard
          image: registry.example.com/respguard:1
          restartPolicy: Always # what makes it a sidecar
          args: [serve, --config, /etc/respguard/respguard.yml]
          env:
            - name: RESPGUARD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: respguard, key: admin-token}
          ports:
            - {name: respguard, containerPort: 9380}
          # No readiness probe: /readyz fails while Redis is down, and would take the whole pod out of service.
          startupProbe:
            httpGet: {path: /healthz, port: 9380}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 9380}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole directory: with subPath, a change to the ConfigMap never arrives.
            - {name: respguard, mountPath: /etc/respguard, readOnly: true}
      volumes:
        - name: respguard
          configMap: {name: respguard}
