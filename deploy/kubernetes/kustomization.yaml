apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cadnode
resources: [roles.yaml, shared.yaml, volume-owner.yaml]
patches:
  - {path: pod.yaml, target: {kind: Deployment}}
configMapGenerator:
  - {name: settings, files: [cadnode.toml]}
images:
  - {name: cadnode, newName: registry.example.org/cadnode, newTag: your-tag}
