# One Redis with no disk. While it restarts, the replicas compile for themselves.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphkiln-redis
spec:
  replicas: 1
  strategy:
    type: Recreate # two behind one Service would split the cache
  selector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graphkiln-redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: docker.io/library/redis:7.2-bookworm
          args:
            - redis-server
            - --requirepass
            - $(REDISCLI_AUTH)
            - --maxmemory
            - 2gb
            - --maxmemory-policy
            - allkeys-lru
            - --save
            - ""
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef:
                  name: graphkiln
                  key: REDIS_PASSWORD
          ports:
            - name: redis
              containerPort: 6379
          resources:
            requests:
              cpu: 250m
              memory: 2560Mi
            limits:
              cpu: "1"
              memory: 2560Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket:
              port: redis
---
apiVersion: v1
kind: Service
metadata:
  name: graphkiln-redis
spec:
  selector:
    app.kubernetes.io/name: graphkiln-redis
  ports:
    - name: redis
      port: 6379
      targetPort: redis
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graphkiln-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: graphkiln-redis
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: graphkiln
      ports:
        - port: 6379
