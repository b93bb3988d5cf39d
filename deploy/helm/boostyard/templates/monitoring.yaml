{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "boostyard.selector" (list . "api") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        type: Bearer
        credentials:
          name: {{ quote .Values.viewerKey.secret }}
          key: {{ quote .Values.viewerKey.key }}
{{- end }}
{{- if .Values.alerts.enabled }}
{{- $service := include "boostyard.name" (list . "api") }}
{{- $ours := printf `namespace="%s",service="%s"` .Release.Namespace $service }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $service }}
      # Every replica reports the whole cluster's figures, so the rules take their maximum.
      rules:
        - alert: BoostyardDown
          expr: absent(up{ {{- $ours -}} } == 1)
          for: 5m
          labels: { severity: critical, namespace: {{ quote .Release.Namespace }} }
          annotations:
            summary: No API replica answers, so no job can be submitted or started.
            description: Check the API's pods and the database. A revoked viewer key looks the same.
        - alert: BoostyardJobWaiting
          expr: max by (namespace, service) (boostyard_queue_oldest_seconds{ {{- $ours -}} }) > {{ int .Values.alerts.queueSeconds }}
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: A job has waited for more than {{ int .Values.alerts.queueSeconds }} seconds.
            description: The job's `reason` says what it waits for.
        - alert: BoostyardPoolShort
          expr: >-
            max by (namespace, service, pool) (boostyard_pool_desired_workers{ {{- $ours -}} })
            > max by (namespace, service, pool) (boostyard_pool_workers{ {{- $ours -}} })
          for: 20m
          labels: { severity: warning }
          annotations:
            summary: The pool {{ "{{ $labels.pool }}" }} has had too few workers for 20 minutes.
            description: Look for pods that are pending or crashing, and at the pool's ScaledObject.
        # Pre-emption and draining are routine, so they do not count.
        - alert: BoostyardJobsRestarting
          expr: >-
            sum by (namespace, service) (max by (namespace, service, cause) (
            increase(boostyard_restarts_total{ {{- $ours }},cause!~"preempted|drained|shared_gpu_full"}[30m])
            )) > 5
          labels: { severity: warning }
          annotations:
            summary: Faults have restarted jobs more than five times in 30 minutes.
            description: The label `cause` of boostyard_restarts_total names the faults.
        - alert: BoostyardWebhooksLate
          expr: max by (namespace, service) (boostyard_webhook_oldest_seconds{ {{- $ours -}} }) > 3600
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: A webhook's delivery has been pending for more than an hour.
            description: The webhook's deliveries show why its receiver fails.
{{- end }}
