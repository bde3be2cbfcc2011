# One cache on each node, for all of its pods. Needs the secrets of deploy/README.md.
# A job sets AWS_ENDPOINT_URL_S3=http://weir:7421, and signs with the two keys of the secret "weir".
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weir
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir, tensorweir/cache: node}
    spec:
      # Kubernetes would name variables WEIR_* after our services, and weir takes such names for flags.
      enableServiceLinks: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: weir
          image: tensorweir:0.1.0
          args:
            - serve
            - --config=/etc/weir/weir.toml
            - --s3-listen=0.0.0.0:7421
            - --listen=0.0.0.0:7420
            - --cache-dir=/cache
          envFrom:
            # The AWS_* variables, where the pod has no role of its own.
            - secretRef: {name: weir-origin, optional: true}
          env:
            # So that `weir status` and `weir warm` find the node under `kubectl exec`.
            - {name: WEIR_SOCKET, value: /run/weir/node.sock}
            - name: WEIR_TOKEN
              valueFrom: {secretKeyRef: {name: weir, key: token}}
            - name: WEIR_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: weir, key: access-key}}
            - name: WEIR_SECRET_KEY
              valueFrom: {secretKeyRef: {name: weir, key: secret-key}}
            # These two are there once fleet.yaml is applied.
            - name: WEIR_SHARED_CACHE
              valueFrom: {configMapKeyRef: {name: weir-fleet, key: url, optional: true}}
            - name: WEIR_SHARED_CACHE_PASSWORD
              valueFrom: {secretKeyRef: {name: weir-fleet, key: password, optional: true}}
          ports:
            - {name: dashboard, containerPort: 7420}
            - {name: s3, containerPort: 7421}
          readinessProbe:
            httpGet: {path: /healthz, port: dashboard}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: dashboard}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 14Gi, ephemeral-storage: 520Gi}
            limits: {memory: 14Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: socket, mountPath: /run/weir}
            - {name: config, mountPath: /etc/weir, readOnly: true}
            # Writes wait here on their way to the origin.
            - {name: tmp, mountPath: /tmp}
      volumes:
        # This outlasts a crash but not the pod. To outlast upgrades, use a hostPath that user 65532 owns.
        - name: cache
          emptyDir: {sizeLimit: 500Gi}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: config
          configMap: {name: weir-node}
        - name: tmp
          emptyDir: {sizeLimit: 20Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-node
data:
  weir.toml: |
    cache-memory = "8GiB"
    cache-disk = "450GiB"

    [sources.datasets]
    url = "s3://datasets"
    stat-ttl = "1h"
---
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector: {app.kubernetes.io/name: weir}
  # A pod reaches the cache of its own node, and no other.
  internalTrafficPolicy: Local
  ports:
    - {name: s3, port: 7421, targetPort: s3}
