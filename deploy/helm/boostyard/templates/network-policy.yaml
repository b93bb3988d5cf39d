{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "boostyard.metadata" (list . "worker" "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "boostyard.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
  # No port is named, because trackers, ranks and NCCL listen on random ones.
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "boostyard.selector" (list . "worker") | nindent 14 }}
{{- end }}
