# A job with a cache of its own. Needs Kubernetes 1.29, and the secrets of deploy/README.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    metadata:
      labels: {app.kubernetes.io/name: train, tensorweir/cache: sidecar}
    spec:
      restartPolicy: Never
      # Kubernetes would name variables WEIR_* after our services, and weir takes such names for flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # For both containers: without keys, the endpoint answers only its own user and root.
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: weir
          image: tensorweir:0.1.0
          # This makes it a sidecar: the job starts after its startup probe, and it ends with the job.
          restartPolicy: Always
          args:
            - serve
            - --config=/etc/weir/weir.toml
            - --s3-listen=127.0.0.1:7421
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
            # These two are there once fleet.yaml is applied.
            - name: WEIR_SHARED_CACHE
              valueFrom: {configMapKeyRef: {name: weir-fleet, key: url, optional: true}}
            - name: WEIR_SHARED_CACHE_PASSWORD
              valueFrom: {secretKeyRef: {name: weir-fleet, key: password, optional: true}}
          ports:
            - {name: dashboard, containerPort: 7420}
          startupProbe:
            httpGet: {path: /healthz, port: dashboard}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: dashboard}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 120Gi}
            limits: {memory: 4Gi}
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
      containers:
        - name: train
          image: your-training-image
          env:
            - {name: AWS_ENDPOINT_URL_S3, value: "http://127.0.0.1:7421"}
            # SDKs want keys, and an endpoint that has none ignores them.
            - {name: AWS_ACCESS_KEY_ID, value: unused}
            - {name: AWS_SECRET_ACCESS_KEY, value: unused}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: 100Gi}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: config
          configMap: {name: weir-sidecar}
        - name: tmp
          emptyDir: {sizeLimit: 20Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-sidecar
data:
  weir.toml: |
    cache-memory = "2GiB"
    cache-disk = "90GiB"

    [sources.datasets]
    url = "s3://datasets"
    stat-ttl = "1h"
