# The machine's own tail, which keeps all of a line that never ends.
apiVersion: v1
kind: Pod
metadata:
  name: greedy
spec:
  restartPolicy: Never
  containers:
    - name: greedy
      image: images.example/hello:1
      command: [/usr/bin/tail, /dev/zero]
      resources:
        limits: {memory: 24Mi}
      volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: usr, mountPath: /lib64, subPath: lib/x86_64-linux-gnu, readOnly: true}
  volumes:
    - {name: usr, hostPath: {path: /usr}}
---
apiVersion: v1
kind: Pod
metadata:
  name: limited
spec:
  containers:
    - name: limited
      image: images.example/hello:1
      resources:
        limits: {cpu: 250m, memory: 48Mi}
