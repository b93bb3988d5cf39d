{{/*
What all pods share. Each template here takes a dict with `root`, `component` and `own`, which is
the values of the API, the migration or one pool.
*/}}

{{/* A pod's metadata. The dict may have more `labels`. */}}
{{- define "boostyard.podMetadata" -}}
{{- $selector := include "boostyard.selector" (list .root .component) | fromYaml -}}
labels:
  {{- merge $selector (.labels | default dict) (.own.podLabels | default dict) .root.Values.podLabels | toYaml | nindent 2 }}
{{- with merge dict (.own.podAnnotations | default dict) .root.Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* A pod's fields, ending with its volumes, to which the caller adds one named `state`. */}}
{{- define "boostyard.podSpec" -}}
# A Service whose name starts with "boostyard" would add variables that look like settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
  {{- range $field, $value := .root.Values.podSecurityContext }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with pick .own "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
{{ toYaml . }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {}
  {{- with concat .root.Values.volumes (.own.volumes | default list) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/*
A container's fields, ending with its mounts. The dict also has `env`, the component's own
variables, which the user's `env` may replace unless _checks.tpl forbids it.

No container has a `command`, which would replace tini, the images' PID 1.

Settings are in the pod's template and not in a ConfigMap. So a change replaces just the pods that
it concerns, and the migration needs nothing that the release has yet to create.
*/}}
{{- define "boostyard.container" -}}
{{- $values := .root.Values -}}
{{- $usesStorage := ne .component "migration" -}}
{{- $env := dict "BOOSTYARD_STATE_DIR" "/var/lib/boostyard" -}}
{{- $_ := set $env "BOOSTYARD_DATABASE_URL" (include "boostyard.fromSecret" $values.database | fromYaml) -}}
{{- if $usesStorage -}}
{{- $_ = set $env "BOOSTYARD_BROKER_URL" (include "boostyard.fromSecret" $values.broker | fromYaml) -}}
{{- $_ = set $env "BOOSTYARD_STORAGE_URL" $values.storage.url -}}
{{- $_ = set $env "BOOSTYARD_YIELD_TIMEOUT_SECONDS" $values.timeouts.yieldSeconds -}}
{{- $_ = set $env "BOOSTYARD_OUTAGE_TIMEOUT_SECONDS" $values.timeouts.outageSeconds -}}
{{- end -}}
{{- range list .env $values.env .own.env -}}
{{- range $name, $value := . -}}
{{- $_ = set $env $name $value -}}
{{- end -}}
{{- end -}}
{{- $envFrom := concat $values.envFrom (.own.envFrom | default list) -}}
{{- if and $usesStorage $values.storage.secret -}}
{{- $envFrom = prepend $envFrom (dict "secretRef" (dict "name" $values.storage.secret)) -}}
{{- end -}}
name: {{ .component }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
env:
  {{- range $name, $value := $env }}
  - name: {{ quote $name }}
    {{- if kindIs "map" $value }}
    valueFrom: {{ toJson $value }}
    {{- else if kindIs "string" $value }}
    {{- /* The kubelet would expand $(NAME), and turns $$ into $. */}}
    value: {{ $value | replace "$" "$$" | quote }}
    {{- else }}
    {{- /* JSON keeps a large number out of scientific notation. */}}
    value: {{ toJson $value | quote }}
    {{- end }}
  {{- end }}
{{- with $envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - name: tmp
    mountPath: /tmp
  - name: state
    mountPath: /var/lib/boostyard
  {{- with concat $values.volumeMounts (.own.volumeMounts | default list) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* A variable's source, from a value that has `secret` and `key`. */}}
{{- define "boostyard.fromSecret" -}}
secretKeyRef:
  name: {{ quote .secret }}
  key: {{ quote .key }}
{{- end -}}
