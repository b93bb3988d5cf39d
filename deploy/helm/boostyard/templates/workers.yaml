{{- /* Helm renders the templates in reverse order of their names, so this one is the first. */}}
{{- include "boostyard.check" . }}
{{- range $name, $pool := .Values.pools }}
{{- $scratch := $pool.scratch | default "20Gi" }}
{{- $sharedMemory := $pool.sharedMemory | default ($pool.gpus | empty | ternary "64Mi" "1Gi") }}
{{- $env := dict
  "POD_NAME" (dict "fieldRef" (dict "fieldPath" "metadata.name"))
  "POD_IP" (dict "fieldRef" (dict "fieldPath" "status.podIP"))
  "POD_CPUS" (dict "resourceFieldRef" (dict "resource" "limits.cpu" "divisor" "1"))
  "POD_MEMORY" (dict "resourceFieldRef" (dict "resource" "requests.memory" "divisor" "1"))
  "BOOSTYARD_CACHE_SIZE" (div (include "boostyard.bytes" $scratch) 4)
}}
{{- $pod := dict "root" $ "component" "worker" "own" $pool "env" $env "labels" (dict "boostyard/pool" $name) }}
{{- $hasHeartbeat := `[sh, -c, 'find "$BOOSTYARD_STATE_DIR/heartbeat" -mmin -%d | grep -q .']` }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "boostyard.metadata" (list $ "worker" (print "worker-" $name)) | nindent 2 }}
    boostyard/pool: {{ quote $name }}
spec:
  {{- /* An autoscaler owns this field, and each upgrade would conflict with it. */}}
  {{- if not $pool.maxReplicas }}
  replicas: {{ include "boostyard.replicas" $pool }}
  {{- end }}
  # An extra pod would wait for a machine or a GPU that only an old pod can free.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: {{ $pool.maxUnavailable | default "25%" | toJson }}
  selector:
    matchLabels:
      {{- include "boostyard.selector" (list $ "worker") | nindent 6 }}
      boostyard/pool: {{ quote $name }}
  template:
    metadata:
      {{- include "boostyard.podMetadata" $pod | nindent 6 }}
    spec:
      serviceAccountName: {{ include "boostyard.serviceAccount" (list $ "worker") | quote }}
      # Workers run users' plugins.
      automountServiceAccountToken: false
      # A stopping worker waits up to the yield timeout for its jobs to checkpoint.
      terminationGracePeriodSeconds: {{ add $.Values.timeouts.yieldSeconds 20 }}
      {{- include "boostyard.podSpec" $pod | nindent 6 }}
        - name: state
          {{- with $pool.scratchStorageClass }}
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                storageClassName: {{ quote . }}
                resources:
                  requests:
                    storage: {{ $scratch }}
          {{- else }}
          emptyDir:
            sizeLimit: {{ $scratch }}
          {{- end }}
        - name: shared-memory
          emptyDir:
            medium: Memory
            sizeLimit: {{ $sharedMemory }}
      containers:
        - image: {{ include "boostyard.image" (list $ ($pool.gpus | empty | ternary "worker-cpu" "worker-gpu") $pool.image) | quote }}
          args:
            - worker
            - --pool={{ $name }}
            - --name=$(POD_NAME)
            - --advertise-host=$(POD_IP)
            - --cpus=$(POD_CPUS)
            - --memory=$(POD_MEMORY)
            {{- if not $pool.gpus }}
            - --gpus=none
            {{- end }}
          resources:
            requests:
              cpu: {{ int $pool.cpus }}
              memory: {{ $pool.memory }}
              {{- if not $pool.scratchStorageClass }}
              ephemeral-storage: {{ $scratch }}
              {{- end }}
            limits:
              cpu: {{ int $pool.cpus }}
              # Files in /dev/shm count against the limit, so jobs are offered only the request.
              memory: {{ add (include "boostyard.bytes" $pool.memory) (include "boostyard.bytes" $sharedMemory) | quote }}
              {{- with $pool.gpus }}
              nvidia.com/gpu: {{ int . }}
              {{- end }}
          # The probes read a file, because a connection to a worker's ports would break a job.
          startupProbe:
            exec:
              command: {{ printf $hasHeartbeat 1 }}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 200
          readinessProbe:
            exec:
              command: {{ printf $hasHeartbeat 1 }}
            timeoutSeconds: 5
          # Heartbeats also stop in an outage of the database, which jobs survive until its timeout.
          livenessProbe:
            exec:
              command: {{ printf $hasHeartbeat (add (div $.Values.timeouts.outageSeconds 60) 2) }}
            periodSeconds: 30
            timeoutSeconds: 10
          {{- include "boostyard.container" $pod | nindent 10 }}
            - name: shared-memory
              mountPath: /dev/shm
{{- end }}
