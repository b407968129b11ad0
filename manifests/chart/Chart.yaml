apiVersion: v2
name: lockstep
description: Keeps ordinary Kubernetes objects in step across many clusters, during admission
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
