apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sctp
spec:
  podSelector:
    matchLabels: {name: server}
  ingress:
    - from: [{podSelector: {matchLabels: {name: friend}}}]
      ports: [{protocol: SCTP, port: 9000}]
    # The same port of another protocol must not let the stranger in.
    - ports: [{protocol: TCP, port: 9000}]
