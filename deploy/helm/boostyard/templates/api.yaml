{{- $api := .Values.api }}
{{- $env := dict "BOOSTYARD_POOLS" (include "boostyard.pools" .) }}
{{- with .Values.dataRoots }}
{{- $_ := set $env "BOOSTYARD_DATA_ROOTS" (join "," .) }}
{{- end }}
{{- if .Values.firstKey.secret }}
{{- $_ := set $env "BOOSTYARD_FIRST_KEY" (include "boostyard.fromSecret" .Values.firstKey | fromYaml) }}
{{- end }}
{{- if .Values.preferIdleWorkers }}
{{- $terms := list }}
{{- range $label, $value := include "boostyard.selector" (list . "worker") | fromYaml }}
{{- $terms = append $terms (printf "%s=%s" $label $value) }}
{{- end }}
{{- $_ := set $env "BOOSTYARD_WORKER_POD_SELECTOR" (join "," $terms) }}
{{- end }}
{{- $pod := dict "root" . "component" "api" "own" $api "env" $env }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
spec:
  replicas: {{ int $api.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "boostyard.selector" (list . "api") | nindent 6 }}
  template:
    metadata:
      {{- include "boostyard.podMetadata" $pod | nindent 6 }}
    spec:
      serviceAccountName: {{ include "boostyard.serviceAccount" (list . "api") | quote }}
      automountServiceAccountToken: {{ .Values.preferIdleWorkers }}
      {{- if not (hasKey $api "topologySpreadConstraints") }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "boostyard.selector" (list . "api") | nindent 14 }}
      {{- end }}
      {{- include "boostyard.podSpec" $pod | nindent 6 }}
        - name: state
          emptyDir: {}
      containers:
        - image: {{ include "boostyard.image" (list . "api" $api.image) | quote }}
          args: [api, {{ printf "--host=%s" $api.host | quote }}, "--port={{ int $api.port }}"]
          ports:
            - name: http
              containerPort: {{ int $api.port }}
          resources:
            {{- toYaml $api.resources | nindent 12 }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          # A restart cures a stalled loop, which /healthz reports, but not an outage of the database.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # Requests keep arriving until every proxy has heard that the pod is ending.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          {{- include "boostyard.container" $pod | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
  {{- with $api.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $api.service.type }}
  selector:
    {{- include "boostyard.selector" (list . "api") | nindent 4 }}
  ports:
    - name: http
      port: {{ int $api.service.port }}
      targetPort: http
{{- if $api.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $api.disruptionBudget.maxUnavailable }}
  # In an outage of the database no replica is ready, which must not stop a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "boostyard.selector" (list . "api") | nindent 6 }}
{{- end }}
