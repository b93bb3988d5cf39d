{{- $migration := .Values.migration }}
{{- $pod := dict "root" . "component" "migration" "own" $migration }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "boostyard.metadata" (list . "migration" "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A Job that has failed stays until the next try, with its pods and their logs.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # A migration is one transaction, so it is safe to repeat after it has timed out on a lock.
  backoffLimit: 1
  template:
    metadata:
      {{- include "boostyard.podMetadata" $pod | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- with $migration.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: false
      {{- include "boostyard.podSpec" $pod | nindent 6 }}
        - name: state
          emptyDir: {}
      containers:
        - image: {{ include "boostyard.image" (list . "api" (omit .Values.api.image "tag")) | quote }}
          args: [migrate]
          resources:
            {{- toYaml $migration.resources | nindent 12 }}
          {{- include "boostyard.container" $pod | nindent 10 }}
