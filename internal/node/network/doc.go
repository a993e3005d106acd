// Package network gives each pod an address and carries packets between pods.
//
// There is no bridge. A pod hangs off its node by one veth pair, the node
// routes to it, and every other node routes the pod's whole range to that node.
// So each packet crosses the node's forwarding path, where Services and
// NetworkPolicy act on it.
//
// The package has two halves, which run in different processes. [Pods] belongs
// to the container runtime and plugs pods in. The rest belongs to the node and
// follows the API.
package network
