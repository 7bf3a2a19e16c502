apiVersion: v1
kind: Service
metadata:
  name: streamer
  labels:
    app.kubernetes.io/name: streamer
spec:
  clusterIP: None
  # The metrics matter most while the pod is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: streamer
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamer
  labels:
    app.kubernetes.io/name: streamer
spec:
  # A daemon reads every partition, so a second would repeat the work, not share it.
  replicas: 1
  serviceName: streamer
  selector:
    matchLabels:
      app.kubernetes.io/name: streamer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamer
    spec:
      # A Service named streamer would add STREAMER_ variables, the prefix of the settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamer
          image: streamer:0.1.0
          # Subfolders, because the volume's root belongs to root and holds lost+found, and a
          # state folder refuses files that are not its own, such as snapshots and kernels.
          args:
            - run
            - kafka://kafka:9092/events
            - --state=/data/state
            - --export=/data/export
            - --listen=0.0.0.0:9464
          env:
            # Read only once STREAMER_KAFKA_SASL names a mechanism.
            - name: STREAMER_KAFKA_PASSWORD_FILE
              value: /etc/streamer/kafka/password
          ports:
            - name: metrics
              containerPort: 9464
          # Not /readyz: a pod that waits for its broker must not be killed for that.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          # Sized for a million nodes at 64 dimensions.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /etc/streamer/kafka, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
        # Made apart from this file, so that applying it never replaces the password.
        - name: kafka
          secret:
            secretName: streamer-kafka
            optional: true
            defaultMode: 288 # 0440, which fsGroup lets the daemon read
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
