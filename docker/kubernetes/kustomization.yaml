# Needs a Secret named graphkiln, and the image in a registry of yours: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policy.yaml
  - redis.yaml
configMapGenerator:
  - name: graphkiln
    envs: [settings.env]
labels:
  - pairs:
      app.kubernetes.io/part-of: graphkiln
    includeTemplates: true
