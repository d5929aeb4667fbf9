# Needs the secret `amortix` and your image's name: see docs/how-to/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [models.yaml, redis.yaml, server.yaml, worker.yaml]
images:
  - {name: amortix, newName: amortix, newTag: latest}
