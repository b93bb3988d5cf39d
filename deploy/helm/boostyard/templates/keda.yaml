{{- $keda := .Values.keda }}
{{- $isUsed := false }}
{{- range $name, $pool := .Values.pools }}
{{- if and $keda.enabled $pool.maxReplicas }}
{{- $isUsed = true }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "boostyard.metadata" (list $ "worker" (print "worker-" $name)) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "boostyard.name" (list $ (print "worker-" $name)) }}
  minReplicaCount: {{ int $pool.minReplicas }}
  maxReplicaCount: {{ int $pool.maxReplicas }}
  pollingInterval: {{ int $keda.pollingSeconds }}
  # KEDA's cooldown delays only the step to zero, and the window below delays the other steps down.
  cooldownPeriod: {{ int $keda.cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $keda.cooldownSeconds }}
        # A gang starts only when it is whole, so its workers are added in one step.
        scaleUp:
          policies:
            - { type: Pods, value: {{ int $pool.maxReplicas }}, periodSeconds: 15 }
    {{- if and $keda.coverTolerance (gt (int $pool.maxReplicas) 10) }}
    scalingModifiers:
      formula: "desired > 10 ? desired * 1.1 : desired"
      target: "1"
      activationTarget: "0"
      metricType: AverageValue
    {{- end }}
  triggers:
    - name: desired
      type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "boostyard.name" (list $ "api") }}.{{ $.Release.Namespace }}.svc:{{ int $.Values.api.service.port }}/v1/pools/{{ $name }}
        valueLocation: desired_workers
        targetValue: "1"
        activationTargetValue: "0"
        authMode: bearer
      authenticationRef:
        name: {{ include "boostyard.name" (list $ "api") }}
{{- end }}
{{- end }}
{{- if $isUsed }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "boostyard.metadata" (list . "api" "api") | nindent 2 }}
spec:
  secretTargetRef:
    - parameter: token
      name: {{ quote .Values.viewerKey.secret }}
      key: {{ quote .Values.viewerKey.key }}
{{- end }}
