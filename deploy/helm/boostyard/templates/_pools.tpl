{{/* The bytes in a size such as 30Gi. The schema allows only these units. */}}
{{- define "boostyard.bytes" -}}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mul (regexFind "^[0-9]+" . | atoi) (get $units (regexFind "[A-Za-z]+$" .)) -}}
{{- end -}}

{{/* The number of workers in a pool of fixed size. `default` would turn 0 into 1. */}}
{{- define "boostyard.replicas" -}}
{{- hasKey . "replicas" | ternary .replicas 1 | int -}}
{{- end -}}

{{/* BOOSTYARD_POOLS, which tells the API each pool's size before the pool has a worker. */}}
{{- define "boostyard.pools" -}}
{{- $pools := dict -}}
{{- range $name, $pool := .Values.pools -}}
{{- $size := dict "cpus" $pool.cpus "memory" (include "boostyard.bytes" $pool.memory | int64) -}}
{{- if $pool.gpus -}}
{{- $_ := set $size "gpus" $pool.gpus -}}
{{- $_ = set $size "gpu_memory" (include "boostyard.bytes" $pool.gpuMemory | int64) -}}
{{- end -}}
{{- $replicas := include "boostyard.replicas" $pool | int -}}
{{- $_ := set $size "min_workers" ($pool.maxReplicas | empty | ternary $replicas (int $pool.minReplicas)) -}}
{{- $_ = set $size "max_workers" ($pool.maxReplicas | default $replicas) -}}
{{- $_ = set $pools $name $size -}}
{{- end -}}
{{- toJson $pools -}}
{{- end -}}
