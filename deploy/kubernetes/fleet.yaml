# A shared tier on one Valkey. The pods of sidecar.yaml and node.yaml use it from their next start.
# Needs the secret "weir-fleet" of deploy/README.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-fleet
data:
  url: redis://weir-valkey:6379
  valkey.conf: |
    # The line "requirepass ...".
    include /etc/valkey-auth/auth.conf
    maxmemory 48gb
    maxmemory-policy allkeys-lru
    # The origin has everything, so nothing is saved.
    save ""
    appendonly no
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-valkey
spec:
  replicas: 1
  # Two servers behind one name would each hold a part of the leases.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: weir-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9.1
          command: [valkey-server, /etc/valkey/valkey.conf]
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
          livenessProbe:
            tcpSocket: {port: valkey}
          resources:
            # Above maxmemory, for fragmentation and the replies that wait for slow clients.
            requests: {cpu: "2", memory: 60Gi}
            limits: {memory: 60Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/valkey, readOnly: true}
            - {name: auth, mountPath: /etc/valkey-auth, readOnly: true}
      volumes:
        - name: config
          configMap: {name: weir-fleet}
        - name: auth
          secret: {secretName: weir-fleet}
---
apiVersion: v1
kind: Service
metadata:
  name: weir-valkey
spec:
  selector: {app.kubernetes.io/name: weir-valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
# Whoever can write to the tier can change what the fleet reads, so only pods with a cache may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weir-valkey}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: tensorweir/cache, operator: Exists}
      ports:
        - port: valkey
