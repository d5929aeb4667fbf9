apiVersion: apps/v1
kind: StatefulSet
metadata: {name: amortix-redis}
spec:
  serviceName: amortix-redis
  selector:
    matchLabels: {app: amortix-redis}
  template:
    metadata:
      labels: {app: amortix-redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: redis:7.4-alpine
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          env:
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: amortix, key: REDIS_PASSWORD}}}
          # A job is on disk before it is acknowledged, and is never evicted.
          args:
            [redis-server, --dir, /data, --requirepass, $(REDISCLI_AUTH),
             --appendonly, "yes", --appendfsync, always, --maxmemory, 512mb, --maxmemory-policy, noeviction]
          ports: [{name: redis, containerPort: 6379}]
          volumeMounts: [{name: data, mountPath: /data}]
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 1280Mi}
          livenessProbe: {tcpSocket: {port: redis}, periodSeconds: 10}
          readinessProbe: {exec: {command: [redis-cli, -e, ping]}, periodSeconds: 5}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata: {name: amortix-redis}
spec:
  selector: {app: amortix-redis}
  ports: [{name: redis, port: 6379, targetPort: redis}]
