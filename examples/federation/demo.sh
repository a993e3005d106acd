#!/bin/sh
# usage: demo.sh BIN
#
# Runs one application across three throwaway clusters, cuts one off, and brings it back. BIN holds proa, hello
# and images. `make demo-federation` runs this.
set -eu

# The clusters reach each other through a network of the demo's own, which has no route out.
if [ -z "${PROA_DEMO_NETWORK:-}" ]; then
	PROA_DEMO_NETWORK=yes exec unshare --net "$0" "$@"
fi
PATH=$(realpath "$1"):$PATH images=$1/images here=$(dirname "$0") clusters="paris ohio tokyo"
PROA_SANDBOX_DIR=$(mktemp -d /var/tmp/proa-demo.XXXXXX)
hub=$PROA_SANDBOX_DIR/paris/control
export PROA_SANDBOX_DIR KUBECONFIG="$hub/federation.kubeconfig"
unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy

kubectl() { proa kubectl "$@"; }
say() { printf '\n\033[1m%s\033[0m\n' "$*"; }
run() { printf '$ %s\n' "$*" && "$@"; }
server() { kubectl --kubeconfig "$PROA_SANDBOX_DIR/$1/admin.kubeconfig" config view -o 'jsonpath={..server}' | sed 's|https://||; s|:.*||'; }

# await_pods CLUSTER N waits until the cluster runs exactly N ready pods of hello.
await_pods() {
	kubectl --kubeconfig "$PROA_SANDBOX_DIR/$1/admin.kubeconfig" -n shop wait deployment/hello --for=create --timeout=2m \
		--for="jsonpath={.status.replicas}=$2" --for="jsonpath={.status.readyReplicas}=$2" >/dev/null
}

show() {
	run proa federation status
	for name in hello.shop.federation.svc.example.com hello.shop.federation.svc.ap.example.com; do
		echo "DNS: $name is $(hello "$name" "$(server paris):1053")"
	done
}

clean_up() {
	for cluster in $clusters; do
		if [ -d "$PROA_SANDBOX_DIR/$cluster" ]; then proa cluster delete "$cluster" >/dev/null; fi
	done
	rmdir "$PROA_SANDBOX_DIR" && say "Deleted the three clusters."
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

create() {
	cluster=$1 region=$2 && shift 2
	proa cluster create "$cluster" --images "$images" --no-context --node-arg="--node-labels=topology.kubernetes.io/region=$region" "$@" >/dev/null
}

say "Creating three clusters: paris in eu, ohio in us and tokyo in ap. The hub is part of paris."
create paris eu --server-arg=--federation-dns-zone=example.com
create ohio us
create tokyo ap
run proa federation init --data-dir "$hub"
for cluster in $clusters; do
	run proa federation join "$cluster" --member-kubeconfig "$PROA_SANDBOX_DIR/$cluster/admin.kubeconfig"
done

say "Installing an ordinary chart with 6 replicas, once, at the hub."
run kubectl apply -f "$here/placement.yaml"
if command -v helm >/dev/null; then
	run helm install hello "$here/chart" -n shop --wait
else
	run kubectl apply -n shop -f "$here/chart/templates"
	run kubectl rollout status -n shop deployment/hello --timeout=2m
fi
show

say "Cutting tokyo off. It leaves DNS, and then its replicas are added elsewhere."
lan=$(server tokyo)/24
nft "add table cut; add chain cut forward { type filter hook forward priority 0; }
	add rule cut forward ip saddr $lan drop; add rule cut forward ip daddr $lan drop"
await_pods paris 3 && await_pods ohio 3
show

say "Restoring tokyo. Its pods never stopped, so the extra ones go."
nft delete table cut
await_pods paris 2 && await_pods ohio 2
show
