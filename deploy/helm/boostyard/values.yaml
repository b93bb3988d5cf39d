# The chart's values, with their defaults. docs/deployment.md leads from an empty cluster to a first
# job. Every Secret that is named here is your own, and must be in the release's namespace.

# No image is published, so build and push them yourself. The pods run REPOSITORY/api:TAG,
# REPOSITORY/worker-cpu:TAG and REPOSITORY/worker-gpu:TAG.
image:
  repository: "" # Required.
  tag: "" # Required.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# The Secret, and the key in it, that holds postgresql://USER:PASSWORD@HOST/NAME.
database:
  secret: "" # Required.
  key: database-url

# Likewise for redis://:PASSWORD@HOST:PORT/0.
broker:
  secret: "" # Required.
  key: broker-url

storage:
  url: "" # Required: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or abfss://...
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID. Leave it empty if the service
  # accounts below have a workload identity.
  secret: ""

# The object store prefixes, or mounted folders, that jobs may read besides uploads.
dataRoots: []

# The first operator's API key. Without it, create one with `kubectl exec`, as the install's notes say.
firstKey:
  secret: ""
  key: first-key

# An API key with the role `viewer`, which KEDA and Prometheus send. Both need it.
viewerKey:
  secret: ""
  key: viewer-key

# These set BOOSTYARD_YIELD_TIMEOUT_SECONDS and BOOSTYARD_OUTAGE_TIMEOUT_SECONDS. A worker's grace
# period follows the first, and its liveness probe the second.
timeouts:
  yieldSeconds: 100
  outageSeconds: 300

# The next six values apply to every pod. `api`, `migration` and each pool accept them too, and add
# to them. Those three also accept nodeSelector, tolerations, affinity, topologySpreadConstraints,
# priorityClassName and runtimeClassName.
#
# `env` holds any other setting of docs/reference/settings.md. A value is plain, or has a source:
#   BOOSTYARD_KEEP_JOBS_DAYS: 90
#   HTTPS_PROXY: {secretKeyRef: {name: proxy, key: url}}
env: {}
envFrom: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}

# The images' user. Set these to null where the cluster assigns ids, as OpenShift does.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001

# The chart creates each service account, unless `existing` names yours. Put a workload identity in
# `annotations`, such as eks.amazonaws.com/role-arn. Give the two different accounts, because only
# the API's may patch pods.
serviceAccounts:
  api:
    existing: ""
    annotations: {}
  worker:
    existing: ""
    annotations: {}

api:
  replicas: 2
  # `repository` (a whole name) and `tag` replace those of `image`. The migration ignores this tag,
  # so that the API can stay on the old version while the database and the workers are upgraded.
  image: {}
  host: 0.0.0.0 # Use "::" in a cluster that has only IPv6.
  port: 8000
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { memory: 4Gi }
  service:
    type: ClusterIP
    port: 8000
    annotations: {}
  disruptionBudget:
    enabled: true
    maxUnavailable: 1

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  # Raise the controller's limit on a request's body here, for uploads, and its read timeout.
  annotations: {}

# The Job that runs `boostyard migrate` before each install and upgrade.
migration:
  # An account that already exists, because the Job runs before the chart creates any. Empty means
  # the namespace's default.
  serviceAccountName: ""
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { memory: 1Gi }

# The pools of workers, by name. At least one is required. For example:
#   default: {cpus: 8, memory: 30Gi, replicas: 2}
#   gpu:
#     cpus: 8
#     memory: 60Gi
#     gpus: 1
#     gpuMemory: 22Gi
#     maxReplicas: 4
#     tolerations: [{key: nvidia.com/gpu, operator: Exists}]
#
# cpus, memory         Required. What one worker offers to jobs: whole CPUs, and a size such as 30Gi.
# gpus, gpuMemory      One worker's GPUs, and the memory of each as `nvidia-smi` reports it.
# replicas             The number of workers in a pool of fixed size. The default is 1.
# maxReplicas          The most workers in an autoscaled pool. Give this or `replicas`.
# minReplicas          The fewest workers in an autoscaled pool. The default is 0.
# sharedMemory         The size of /dev/shm, which is added to the pod's memory limit. The default
#                      is 1Gi with GPUs, for NCCL, and otherwise 64Mi.
# scratch              The size of the state folder, 20Gi by default. A quarter of it is for the
#                      cache, unless `env` has BOOSTYARD_CACHE_SIZE.
# scratchStorageClass  Takes scratch space from a volume of this class, instead of the node's disk.
# image                `repository` (a whole name) and `tag`, such as for an image with plugins.
# maxUnavailable       How many workers an upgrade replaces at once. The default is 25%.
pools: {}

# Whether the API marks the pods of busy workers, so that scaling down removes idle ones first. The
# API then gets a Role to list and patch the namespace's pods.
preferIdleWorkers: true

keda:
  # Whether each autoscaled pool gets a ScaledObject. Turn this off to use another autoscaler.
  enabled: true
  pollingSeconds: 10
  cooldownSeconds: 300 # How long a pool keeps workers that it no longer needs.
  # Kubernetes ignores a shortfall of up to 10%, so a gang of 11 could wait for ever beside 10
  # workers. This asks for 10% more whenever a pool needs more than 10.
  coverTolerance: true

# Lets only this release's workers connect to its workers, because rabit has no authentication.
networkPolicy:
  enabled: true

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
  queueSeconds: 3600 # How long a job may wait before it needs a person.
