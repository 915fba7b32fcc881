# Requires the secret `scenefind` and the volume claim `scenefind-media`: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [valkey.yaml, worker.yaml, server.yaml, index.yaml]
images:
  - name: scenefind
    newName: scenefind # Your registry's name for the image.
    newTag: 0.3.0
