# Everything in the namespace shop goes to every cluster, in equal shares, and leaves one that is lost.
apiVersion: federation.proa.dev/v1
kind: Placement
metadata:
  name: everywhere
spec:
  failoverAfter: 5s # the default is 5m
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {proa.dev/placement: everywhere}
