{{- range $component, $account := .Values.serviceAccounts }}
{{- if not $account.existing }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "boostyard.metadata" (list $ $component $component) | nindent 2 }}
  {{- with $account.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
{{- if .Values.preferIdleWorkers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
rules:
  # The API sets the deletion cost of workers' pods. A Role cannot be limited to a label or a field.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "boostyard.name" (list . "api") }}
subjects:
  - kind: ServiceAccount
    name: {{ include "boostyard.serviceAccount" (list . "api") | quote }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
