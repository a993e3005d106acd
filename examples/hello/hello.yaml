# `make hello` builds the image, and `proa image import bin/images/hello.tar` loads it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  greeting: Hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 2
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: hello
          image: images.example/hello:1
          env:
            - name: GREETING
              valueFrom:
                configMapKeyRef: {name: hello, key: greeting}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 1
          lifecycle:
            # Keep serving until every node has stopped sending requests here.
            preStop:
              sleep: {seconds: 2}
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector: {app: hello}
  ports:
    - {port: 80, targetPort: http}
