# With these defaults Berth changes and refuses nothing: the webhook only warns, and no controller runs.

image:
  # Required: where you pushed the image that `cargo xtask dist` built.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123…. It overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

crds:
  # The PlacementPolicy and RolloutPolicy CRDs. Upgrades update them, and uninstalling keeps them and your policies.
  install: true

# The webhook's settings and the controller's state, in kube-public, where `berth plan`, `explain` and `audit` read them.
publish:
  enabled: true
  # The groups that may read them. They include the names of exempt namespaces and of those with a selector whitelist.
  readers: ["system:authenticated"]

# error, warn, info, debug or trace.
logLevel: info
# text or json.
logFormat: text

# For every object, pods included.
commonLabels: {}

# Policies to install with the chart, each as its name and its spec.
placementPolicies: {}
rolloutPolicies: {}

# FlowSchemas that give Berth's calls the API priority that kube-controller-manager's have.
apiPriority:
  enabled: true

# It does not bind a pod on the host network, such as the controller in takeover mode.
networkPolicy:
  enabled: false
  # The peers that may call the webhook. Default: any, as a managed API server has no address that you could name.
  webhookFrom: []
  # The peers that may read metrics. Default: any.
  metricsFrom: []
  # Berth calls only the API server. These are the peers (default: any) and ports behind the Service `kubernetes`.
  apiServerTo: []
  apiServerPorts: [443, 6443]

# Default: a class that the chart makes, just below the system's own. It preempts only if the webhook enforces.
# A controller in takeover mode is system-cluster-critical unless this is set.
priorityClassName: ""

# For every pod. Set runAsUser and runAsGroup to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
podLabels: {}
podAnnotations: {}

webhook:
  enabled: true
  # warn: change and refuse nothing, and return what would have happened as warnings. enforce: do it.
  enforcement: warn
  # What happens to a request while no replica responds: Ignore admits it unchecked, Fail refuses it.
  # Default: Ignore with warn, Fail with enforce.
  failurePolicy: ""
  # How long the API server waits for the verdict on a pod, a binding or a namespace. With 0: 2 with warn, 10 with enforce.
  timeoutSeconds: 0
  # A pod is sent to the webhook only if all of these hold. One that reads the pod lets its author opt out.
  matchConditions: []
  # For the two webhook configurations.
  annotations: {}

  # Cover only the namespaces with these names. Default: all.
  namespaces: []
  # Cover only the namespaces that match this label selector. Whoever may label a namespace can then opt out.
  namespaceSelector: {}
  # Never covered, as well as kube-system and Berth's own. List those of the CNI and the node autoscaler.
  # This does not limit companion mode, which selects namespaces by its own label.
  exemptNamespaces: []
  # Check bindings too. With failurePolicy Fail, an outage of the webhook then stops the scheduler.
  bindings: false

  # The in-tree plugins to replace. With none, only policies apply.
  plugins: [PodNodeSelector, PodTolerationRestriction]
  # podNodeSelectorPluginConfig: `clusterDefaultNodeSelector`, and a selector whitelist for each namespace name.
  podNodeSelector: {}
  # For namespaces that have no annotation of their own.
  podTolerationRestriction:
    default: []
    whitelist: []
  # These three are the flags --strict-compat, --extra-annotations and --implied-toleration-seconds.
  strictCompat: false
  extraAnnotations: []
  impliedTolerationSeconds: 300

  tls:
    # How long a certificate lasts. It is renewed after two thirds of that.
    lifetime: 2160h
    certManager:
      # Have cert-manager issue the certificate and write the caBundle, in place of the webhook itself.
      enabled: false
      # An issuer that fills ca.crt. Default: an authority that the chart makes.
      issuerRef: {}

  replicas: 2
  # The kubelet's port, which firewalls between a managed control plane and its nodes already let through.
  # On EKS Fargate the kubelet shares the pod's address, so use 9443. With failurePolicy Fail, calls fail
  # while a change to it rolls out.
  port: 10250
  metricsPort: 9462
  # For a control plane that cannot reach pod addresses. It needs another port.
  hostNetwork: false
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
  nodeSelector: {}
  tolerations: []
  affinity: {}
  extraArgs: []
  extraEnv: []
  # It also takes minAvailable or maxUnavailable (default: 1), and unhealthyPodEvictionPolicy (default: AlwaysAllow).
  podDisruptionBudget:
    enabled: true

controller:
  # disabled, observe (report what takeover would do), takeover (replace the stock DaemonSet controller),
  # or companion (edit templates in labelled namespaces, beside the stock controller; needs webhook.enforcement=enforce).
  mode: disabled
  # What becomes of a running pod when only admission excludes its node. Takeover mode takes hold (its default),
  # keep or evict. Companion mode takes evict (its default) or hold.
  onPolicyChange: ""
  # These three are the flags --evict-delay, --probe-interval and --kube-api-qps.
  evictDelay: 2m
  probeInterval: 5m
  kubeApiQps: 50

  # Takeover mode cannot count on kube-proxy, so it calls the API server directly.
  apiServer:
    # Default: the address of the pod's own node. With a host here, the pod may run on any node.
    host: ""
    port: 6443
    # The nodes that run an API server. It is not used with a host. On k3s the value is "true".
    nodeSelector:
      node-role.kubernetes.io/control-plane: ""

  # Observe mode always runs one. In takeover mode each needs a control-plane node of its own.
  replicas: 2
  metricsPort: 9463
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
  # Takeover mode adds what it needs to start on a cluster with no network.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  extraArgs: []
  extraEnv: []
  # As the webhook's. In takeover mode maxUnavailable is 100% by default, so that no drain waits for a leader that stands by.
  podDisruptionBudget:
    enabled: true

# The first two need the Prometheus Operator's CRDs. The alerts fire unless something scrapes the pods.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar to find by these labels.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
