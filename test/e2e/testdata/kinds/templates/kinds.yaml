{{- define "slow" }}
  selector:
    matchLabels: {app: {{ . }}}
  template:
    metadata:
      labels: {app: {{ . }}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: images.example/busybox:1
          command: [sh, -c, "sleep 2; touch /ready; sleep 3600"] # so that a client which does not wait is caught
          readinessProbe:
            exec: {command: [test, -e, /ready]}
            periodSeconds: 1
{{- end }}
apiVersion: federation.proa.dev/v1
kind: Placement
metadata: {name: duplicate}
spec: {replicas: Duplicate}
---
apiVersion: federation.proa.dev/v1
kind: Placement
metadata: {name: ohio}
spec:
  clusters: [{name: ohio}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemon}
spec:
{{- template "slow" "daemon" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: duplicate
  labels: {proa.dev/placement: duplicate}
spec:
  replicas: 1
{{- template "slow" "duplicate" }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stateful
  labels: {proa.dev/placement: ohio}
spec:
  replicas: 2
{{- template "slow" "stateful" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Mi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: images.example/busybox:1
          command: [sh, -c, "sleep 2; touch /data/done"]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data}
