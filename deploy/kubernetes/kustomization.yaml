# kubectl apply -k deploy/kubernetes, once the secret `ogive` exists: docs/deploy.md shows how to make it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [workers.yaml]
images:
  - name: ogive
    newName: ogive # where you pushed the image of deploy/Dockerfile
    newTag: 0.1.0
configMapGenerator: # its name follows its content, so a change of settings replaces the workers
  - name: ogive
    files: [ogive.toml]
