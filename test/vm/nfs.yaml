apiVersion: v1
kind: PersistentVolume
metadata:
  name: nfs
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  mountOptions: [nfsvers=3, retry=10000] # minutes for which mount.nfs waits for the server
  nfs: {server: 192.0.2.2, path: /srv/claimed}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nfs
spec:
  storageClassName: ""
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
