{{/*
The name of a resource, from (list ROOT SUFFIX). A name is at most 54 characters, because KEDA adds 9
to make a label of it. A longer one is cut and given a hash, so that two names never become one.
*/}}
{{- define "boostyard.name" -}}
{{- $release := (first .).Release.Name -}}
{{- $prefix := ternary "" "boostyard-" (hasPrefix "boostyard" $release) -}}
{{- $name := printf "%s%s-%s" $prefix $release (last .) -}}
{{- if or (gt (len $name) 54) (contains "." $name) -}}
{{- printf "%s-%s" ($name | replace "." "-" | trunc 45) (sha256sum $name | trunc 8) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end -}}

{{/* The labels that select one component's pods, from (list ROOT COMPONENT). */}}
{{- define "boostyard.selector" -}}
app.kubernetes.io/name: boostyard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* A resource's name, namespace and labels, from (list ROOT COMPONENT SUFFIX). */}}
{{- define "boostyard.metadata" -}}
{{- $root := first . -}}
name: {{ include "boostyard.name" (list $root (last .)) }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "boostyard.selector" (list $root (index . 1)) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The name of a service account, from (list ROOT COMPONENT). */}}
{{- define "boostyard.serviceAccount" -}}
{{- (get (first .).Values.serviceAccounts (last .)).existing | default (include "boostyard.name" .) -}}
{{- end -}}

{{/* An image's reference, from (list ROOT DOCKERFILE_TARGET OVERRIDES). */}}
{{- define "boostyard.image" -}}
{{- $image := (first .).Values.image -}}
{{- $own := last . | default dict -}}
{{- $repository := $own.repository | default (printf "%s/%s" $image.repository (index . 1)) -}}
{{- printf "%s:%s" $repository ($own.tag | default $image.tag) -}}
{{- end -}}
