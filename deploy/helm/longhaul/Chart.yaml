apiVersion: v2
name: longhaul
description: One region of a Longhaul cluster, a message queue for systems that span distant regions
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
