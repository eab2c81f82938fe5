# A dump that gives the reports as many kinds of entry, origin, obstacle and finding as a small one can.
apiVersion: v1
kind: NodeList
items:
- metadata: {name: infra-1, labels: {pool: infra, zone: a}}
- metadata: {name: worker-1, labels: {pool: workers, zone: a}}
- metadata: {name: worker-2, labels: {pool: workers, zone: b}}
- metadata: {name: gpu-1, labels: {pool: gpu}}
  spec: {taints: [{key: gpu, effect: NoSchedule}]}
---
apiVersion: v1
kind: NamespaceList
items:
- metadata: {name: logging, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool=infra}}
- metadata:
    name: ml
    annotations: {scheduler.alpha.kubernetes.io/defaultTolerations: '[{"key": "gpu", "operator": "Exists"}]'}
- metadata: {name: shop, labels: {tier: tenant}}
- metadata: {name: malformed, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool notin (gpu)}}
- metadata: {name: misspelled, annotations: {scheduler.alpha.kubernetes.io/nodeSelector: pool=infra}}
- metadata: {name: ignored, annotations: {openshift.io/node-selector: pool=infra}}
- metadata: {name: typo, annotations: {scheduler.alpha.kubernetes.io/node-selector: pool=ifnra}}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: runsc
scheduling: {nodeSelector: {zone: a}}
---
apiVersion: placement.berth.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: tenants}
spec:
  namespaceSelector: {matchLabels: {tier: tenant}}
  nodes: {matchExpressions: [{key: pool, operator: In, values: [workers]}]}
  tolerations: {denied: [{key: gpu, operator: Exists}]}
---
apiVersion: placement.berth.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: trial}
spec: {mode: Warn, namespaces: [shop], nodes: {matchLabels: {zone: b}}}
---
apiVersion: apps/v1
kind: DaemonSetList
items:
- metadata: {name: agent, namespace: logging, uid: agent}
  spec:
    selector: {matchLabels: {app: agent}}
    template:
      metadata: {labels: {app: agent}}
      spec: {containers: [{name: main, image: example.invalid/agent:1}]}
- metadata: {name: driver, namespace: ml, uid: driver}
  spec:
    selector: {matchLabels: {app: driver}}
    template:
      metadata: {labels: {app: driver}}
      spec: {nodeSelector: {pool: gpu}, containers: [{name: main, image: example.invalid/driver:1}]}
- metadata: {name: miner, namespace: shop, uid: miner}
  spec:
    selector: {matchLabels: {app: miner}}
    template:
      metadata: {labels: {app: miner}}
      spec: {tolerations: [{operator: Exists}], containers: [{name: main, image: example.invalid/miner:1}]}
---
apiVersion: apps/v1
kind: DeploymentList
items:
- metadata: {name: web, namespace: shop}
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: {runtimeClassName: sandbox, containers: [{name: main, image: example.invalid/web:1}]}
- metadata: {name: search, namespace: logging}
  spec:
    selector: {matchLabels: {app: search}}
    template:
      metadata: {labels: {app: search}}
      spec: {nodeSelector: {pool: workers}, containers: [{name: main, image: example.invalid/search:1}]}
---
apiVersion: v1
kind: PodList
items:
- metadata:
    name: agent-stranded
    namespace: logging
    uid: agent-stranded
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: agent, controller: true}]
  spec:
    nodeSelector: {pool: infra}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [worker-1]}]}]
    containers: [{name: main, image: example.invalid/agent:1}]
  status:
    phase: Pending
    conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: 0/4 nodes are available}]
- metadata: {name: stray, namespace: shop, uid: stray}
  spec: {nodeName: infra-1, containers: [{name: main, image: example.invalid/web:1}]}
  status: {phase: Running}
