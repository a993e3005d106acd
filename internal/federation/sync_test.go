package federation_test

import (
	"testing"
)

func TestADeploymentIsDividedAndReportsBack(t *testing.T) {
	w := federate(t, "a", "b")
	w.hub.apply("Placement//p", "spec: {clusters: [{name: a, weight: 3}, {name: b}]}")
	w.deploy("Deployment/web", "p", 4, "one", "")
	w.awaitSplit("deployment/web", "a=3:Applied b=1:Applied")
	w.in["a"].expect("deployment/web", "{.spec.replicas} "+image, "3 one")
	w.hub.expect(assignment("deployment/web"), "{.clusters[1].uid}", w.in["b"].get("deployment/web", uid))

	const status = "{.status.readyReplicas}/{.status.observedGeneration}"
	w.heal("a")
	w.hub.await("deployment/web", status, "3/")
	w.heal("b")
	w.hub.await("deployment/web", status, "4/1")

	w.hub.patch("deployment/web", "spec: {replicas: 8}", "scale")
	w.awaitSplit("deployment/web", "a=6:Applied b=2:Applied")
	w.heal("a")
	w.hub.await("deployment/web", status, "7/1")
	w.heal("b")
	w.hub.await("deployment/web", status, "8/2")

	// Scaling down waits for nothing, even while no replica is ready.
	w.deploy("Deployment/web", "p", 12, "two", "")
	w.awaitSplit("deployment/web", "a=9:Applied b=3:Applied")
	w.deploy("Deployment/web", "p", 0, "two", "")
	w.awaitSplit("deployment/web", "a=0:Applied b=0:Applied")
	w.in["b"].expect("deployment/web", "{.spec.replicas} "+image, "0 two")
}
