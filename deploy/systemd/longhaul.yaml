# /etc/longhaul/longhaul.yaml. The keys are the flags of `longhaul node`.

# This node. Clients and the other nodes reach it under the advertised name.
name: east-1
region: east
advertise: east-1.internal

# The same on every node.
cluster: longhaul
secure: true
peers: ["east-1.internal:7650", "central-1.internal:7650", "west-1.internal:7650"]
join-secret: /etc/longhaul/join.key

# Lets the first of the peers found the cluster. Delete it once the cluster runs.
init: true
