{{/* Fails with every problem that the schema cannot explain, and says what to set. */}}
{{- define "boostyard.check" -}}
{{- $values := .Values -}}
{{- $problems := list -}}
{{- range list
  (list $values.image.repository "Set image.repository to where you pushed the images, because none is published.")
  (list $values.image.tag "Set image.tag to the tag that you pushed.")
  (list $values.database.secret "Set database.secret to the name of a Secret that holds the URL of Postgres.")
  (list $values.broker.secret "Set broker.secret to the name of a Secret that holds the URL of Redis.")
  (list $values.storage.url "Set storage.url to a prefix in an object store, such as s3://BUCKET/boostyard.")
  (list $values.pools "Add a pool of workers, such as pools.default: {cpus: 4, memory: 14Gi}.")
  (list (or (not $values.ingress.enabled) $values.ingress.host) "Set ingress.host, or turn ingress.enabled off.")
  (list (or (not $values.serviceMonitor.enabled) $values.viewerKey.secret) "Set viewerKey.secret, because /metrics needs an API key.")
  (list (or (not $values.alerts.enabled) $values.serviceMonitor.enabled) "Turn serviceMonitor.enabled on, because the alerts read what it scrapes.")
-}}
{{- if not (first .) }}{{ $problems = append $problems (last .) }}{{ end -}}
{{- end -}}
{{- $apiAccount := include "boostyard.serviceAccount" (list . "api") -}}
{{- if and $values.preferIdleWorkers (eq $apiAccount (include "boostyard.serviceAccount" (list . "worker"))) -}}
{{- $problems = append $problems "Give serviceAccounts.api and serviceAccounts.worker different accounts, because the API's may patch pods." -}}
{{- end -}}
{{- range $name, $pool := $values.pools -}}
{{- range list
  (list (eq (empty $pool.gpus) (empty $pool.gpuMemory)) "needs both gpus and gpuMemory, or neither.")
  (list (not (and $pool.maxReplicas (hasKey $pool "replicas"))) "has replicas and maxReplicas. Keep the first for a fixed size, or the second to autoscale.")
  (list (le (int $pool.minReplicas) (int $pool.maxReplicas)) "needs a maxReplicas that is at least its minReplicas.")
  (list (or (not $pool.maxReplicas) (not $values.keda.enabled) $values.viewerKey.secret) "is autoscaled, so set viewerKey.secret: KEDA needs an API key.")
-}}
{{- if not (first .) }}{{ $problems = append $problems (printf "pools.%s %s" $name (last .)) }}{{ end -}}
{{- end -}}
{{- end -}}
{{- $setByValues := dict
  "BOOSTYARD_DATABASE_URL" "database" "BOOSTYARD_BROKER_URL" "broker" "BOOSTYARD_FIRST_KEY" "firstKey"
  "BOOSTYARD_STORAGE_URL" "storage.url" "BOOSTYARD_DATA_ROOTS" "dataRoots" "BOOSTYARD_STATE_DIR" "a pool's scratch"
  "BOOSTYARD_POOL" "pools" "BOOSTYARD_POOLS" "pools" "BOOSTYARD_WORKER_POD_SELECTOR" "preferIdleWorkers"
  "BOOSTYARD_YIELD_TIMEOUT_SECONDS" "timeouts" "BOOSTYARD_OUTAGE_TIMEOUT_SECONDS" "timeouts"
-}}
{{- $credentials := "(^|_)(PASSWORD|SECRET|TOKEN|CONNECTION_STRING|(ACCESS|ACCOUNT|STORAGE|API)_KEY)$|^PGPASSWORD$" -}}
{{- range concat (list $values $values.api $values.migration) (values $values.pools) -}}
{{- range $name, $value := .env -}}
{{- if hasKey $setByValues $name -}}
{{- $problems = append $problems (printf "Remove %s from env, and use %s." $name (get $setByValues $name)) -}}
{{- else if and (regexMatch $credentials $name) (not (kindIs "map" $value)) -}}
{{- $problems = append $problems (printf "Give %s in env as {secretKeyRef: {name, key}}, because anyone who reads pods can see a plain value." $name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- with $problems }}{{ fail (printf "\n- %s" (join "\n- " .)) }}{{ end -}}
{{- end -}}
