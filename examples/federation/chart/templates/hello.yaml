apiVersion: v1
kind: Secret
metadata:
  name: hello
stringData:
  greeting: Hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 6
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
                secretKeyRef: {name: hello, key: greeting}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  type: LoadBalancer
  selector: {app: hello}
  ports:
    - {port: 80, targetPort: http}
