#!/bin/sh
# usage: demo.sh PROA IMAGES
#
# Deploys hello in a throwaway sandbox, and calls it by its DNS name from another pod. `make demo` runs this.
set -eu
proa=$1 images=$2 name=demo-$$

kubectl() {
	printf '\n$ kubectl %s\n' "$*"
	"$proa" cluster exec "$name" -- "$proa" kubectl "$@"
}

"$proa" cluster create "$name" --nodes 2 --images "$images" --isolated >/dev/null
trap '"$proa" cluster delete "$name" && printf "\nDeleted sandbox %s.\n" "$name"' EXIT
trap 'exit 130' INT TERM HUP
echo "Created sandbox $name, with two nodes and no link to this machine's network."

kubectl apply -f "$(dirname "$0")/hello.yaml"
kubectl rollout status deployment/hello --timeout=2m
kubectl get pods -o wide
kubectl run client --image=images.example/hello:1 --restart=OnFailure -- http://hello
kubectl wait pod/client --for='jsonpath={.status.phase}=Succeeded' --timeout=2m
kubectl logs client
