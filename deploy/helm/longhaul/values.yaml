# A release is one region. Its objects are named CLUSTER-REGION.
cluster: longhaul
region: ""

# Built from the repository's Dockerfile, such as registry.example.com/longhaul:1.2.3.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret whose key join.key is the same in every region: longhaul token secret join.key
joinSecret: ""
# Lets this release's first pod found the cluster. Set it in one region, for the first install only.
init: false
# HOST:7650 of nodes in other regions.
peers: []

# Nodes with every role, etcd's included. Keep 3, 5 or 7 in the whole cluster: one in each of three regions, or 3 in one.
voters: 3
# Further nodes that are brokers and stores only.
workers: 0

clusterDomain: cluster.local
# Others reach a pod as POD.advertiseDomain; by default that is CLUSTER-REGION-nodes.NAMESPACE.svc.clusterDomain.
advertiseDomain: ""
# Further names for the cluster's own certificates, such as a load balancer's.
hosts: []

tls:
  # A kubernetes.io/tls Secret for the pods' and the Service's names. By default the cluster issues its own certificates.
  secretName: ""
auth:
  # A Secret that is mounted at /keys/auth, for settings such as "jwt-public-key: /keys/auth/jwt.pub".
  # By default the cluster signs its own tokens.
  secretName: ""

# Further flags of `longhaul node`.
settings:
  memory: 1GiB
env: []
envFrom: []

storage:
  size: 100Gi
  className: ""
resources:
  requests: {cpu: "1", memory: 3Gi}
  limits: {memory: 3Gi}

service:
  type: ClusterIP
  annotations: {}
serviceAccountName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
# By default a region's pods prefer different machines and zones.
affinity: {}
# The pause between two pods of a rolling upgrade.
minReadySeconds: 30
# Handing topics over takes up to 20 s.
terminationGracePeriodSeconds: 45

serviceMonitor:
  enabled: false
  # A Secret with a superuser's token as "token", and the authority of the nodes' certificates as "ca.crt".
  secretName: ""
  interval: 30s
  labels: {}
