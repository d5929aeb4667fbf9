# Models, datasets and checkpoints. Every server and worker mounts it, so its class must allow that (NFS, say).
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: amortix-models}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
