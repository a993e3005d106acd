apiVersion: federation.proa.dev/v1
kind: Placement
metadata: {name: two}
spec:
  clusters: [{name: paris}, {name: ohio}]
  overrides:
    - clusters: {matchLabels: {load: high}}
      target: {kind: Deployment}
      patch:
        spec:
          template:
            spec:
              containers: [{name: main, command: [sh, -c, "while :; do :; done"]}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels: {proa.dev/placement: two}
spec:
  replicas: 2
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: images.example/busybox:1
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 20m}
            limits: {cpu: 50m}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: worker}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
