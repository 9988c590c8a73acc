apiVersion: apps/v1
kind: Deployment
metadata:
  name: ogive
  labels: &labels {app.kubernetes.io/name: ogive}
spec:
  replicas: 2
  selector: {matchLabels: *labels}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata: {labels: *labels}
    spec:
      enableServiceLinks: false # they would set OGIVE_PORT to the Service's address
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      initContainers:
        - name: kernels # Numba reads compiled kernels only from a folder that it can also write
          image: ogive
          command: [cp, -r, /home/ogive/kernels, /tmp/]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: worker
          image: ogive
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: HOME, value: /tmp}
            - {name: NUMBA_CACHE_DIR, value: /tmp/kernels}
            - {name: OGIVE_CONFIG, value: /etc/ogive/ogive.toml}
            - name: OGIVE_REDIS
              valueFrom: {secretKeyRef: {name: ogive, key: redis-url}}
            - name: OGIVE_TOKENS__ADMIN__SECRET
              valueFrom: {secretKeyRef: {name: ogive, key: admin-token}}
            - name: OGIVE_TOKENS__MONITORING__SECRET
              valueFrom: {secretKeyRef: {name: ogive, key: monitoring-token}}
          securityContext: *confined
          resources: # one core measures, and trajectories take what is spare, so the CPU has no limit
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          startupProbe: # a processor unlike the one that built the image compiles its own kernels
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 120
          livenessProbe: # not /readyz: a restart does not cure an outage of Kafka or Redis
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe: # it outlasts a rebalance, in which every worker is briefly not ready
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 4
          lifecycle:
            preStop: # SIGTERM waits until the Service has stopped sending requests
              sleep: {seconds: 5}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /etc/ogive, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {sizeLimit: 1Gi}}
        - {name: settings, configMap: {name: ogive}}
---
apiVersion: v1
kind: Service
metadata:
  name: ogive
spec:
  selector: {app.kubernetes.io/name: ogive}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ogive
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ogive}
