package federation_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"proa.dev/proa/internal/server"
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

func TestOnlyWhatTheUserSetIsSentAndDriftIsRepaired(t *testing.T) {
	w := federate(t, "a")
	a := w.in["a"]
	w.hub.apply("Service/web", "spec: {type: NodePort, selector: {app: web, tier: front}, ports: [{port: 80}]}")
	a.arrival("service/web")
	const own = "{.spec.clusterIP} {.spec.ports[0].nodePort}"
	kept := a.get("service/web", own)
	a.patch("service/web", "spec: {sessionAffinity: ClientIP}") // the hub has a default here, which nobody set
	w.hub.apply("Service/web", "spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}")
	a.await("service/web", "{.spec.selector} {.spec.sessionAffinity} "+own, `{"app":"web"} ClientIP `+kept)

	w.deploy("Deployment/web", "", 2, "one", "")
	first := a.arrival("deployment/web")
	a.patch("deployment/web", "spec: {replicas: 9, template: {spec: {containers: [{name: web, image: other}, {name: sidecar, image: s}]}}}")
	a.await("deployment/web", "{.spec.replicas} {.spec.template.spec.containers[*].image}", "2 one s")
	a.patch("deployment/web", "metadata: {labels: {proa.dev/hub: null}}")
	a.awaitWords("deployment/web", marked, "-")
	a.expect("deployment/web", uid, first)
	a.delete("deployment/web")
	w.hub.await(assignment("deployment/web"), "{.clusters[0].uid}", a.arrival("deployment/web"))
}

func TestWhatIsNeverSent(t *testing.T) {
	w := federate(t, "a")
	w.hub.apply("Placement//p", "")
	w.hub.apply("ConfigMap/owner", "")
	kept := map[string]string{
		"ConfigMap/kube-system/x": "", "ConfigMap/proa-system/x": "", "Lease/x": "", "Role/x": "", "ClusterRole//x": "", "Secret/x": "", "Namespace//x": "",
		"ConfigMap/owned": "metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, controller: true, uid: " + w.hub.get("configmap/owner", uid) + "}]}",
	}
	for object, fields := range kept {
		w.hub.apply(object, "%s", fields)
	}
	for _, object := range []string{"Role/y", "ClusterRole//y", "Secret/y", "Namespace//y"} {
		w.hub.apply(object, "metadata: {labels: {%s}}", placedBy("p"))
		w.in["a"].arrival(strings.ToLower(object))
	}
	w.settle("a")
	for object := range kept {
		w.in["a"].expect(strings.ToLower(object), uid, gone)
	}
}

func TestWhatAWorkloadNamesFollowsItAndArrivesFirst(t *testing.T) {
	w := federate(t, "a", "b")
	a, b := w.in["a"], w.in["b"]
	w.hub.apply("Placement//a", "spec: {clusters: [{name: a}]}")
	w.hub.apply("Placement//b", "spec: {clusters: [{name: b}]}")
	w.hub.apply("ConfigMap/settings", "metadata: {labels: {%s}}", placedBy("b"))
	w.hub.apply("Secret/confined", "metadata: {labels: {%s}}", placedBy("b"))
	w.hub.apply("ServiceAccount/robot", "metadata: {labels: {%s}}, imagePullSecrets: [{name: pull}]", placedBy("a"))
	for _, name := range []string{"pull", "old", "new"} {
		w.hub.apply("Secret/"+name, "stringData: {key: value}")
	}
	const pod = `serviceAccountName: robot, volumes: [{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: %s}}, {name: c, secret: {secretName: confined}}]`
	w.deploy("Deployment/web", "a", 1, "one", fmt.Sprintf(pod, "old"))
	a.arrival("deployment/web")
	version := func(object string) int { return must(strconv.Atoi(a.get(object, "{.metadata.resourceVersion}"))) }
	for _, object := range []string{"configmap/settings", "serviceaccount/robot", "secret/pull", "secret/old"} {
		if version(object) > version("deployment/web") {
			t.Errorf("%s came after the Deployment", object)
		}
	}
	a.expect("secret/old", "{.data.key}", "dmFsdWU=")
	w.settle("a", "b")
	a.expect("secret/confined", uid, gone)
	a.expect("secret/new", uid, gone)
	b.expect("secret/old", uid, gone)

	w.deploy("Deployment/web", "a", 1, "two", fmt.Sprintf(pod, "new"))
	a.await("deployment/web", image, "two")
	w.settle("a")
	a.expect("secret/old", "{.data.key}", "dmFsdWU=") // the old pods have it mounted
	w.heal("a")
	a.await("secret/old", uid, gone)

	w.hub.patch("secret/new", "metadata: {labels: {"+placedBy("misspelt")+"}}")
	w.hub.await(assignment("secret/new"), placed, "PlacementMissing")
	w.awaitSplit("secret/new", "a:Applied")
	w.hub.patch("secret/new", "metadata: {labels: null}")

	w.hub.delete("deployment/web")
	a.await("secret/new", uid, gone)
	a.await("configmap/settings", uid, gone)
	b.expect("configmap/settings", "{.metadata.name}", "settings")
}

func TestACustomKindIsDividedOnceItsMembersServeIt(t *testing.T) {
	w := federate(t, "a", "b")
	w.defineWidgets(w.hub, "")
	w.defineWidgets(w.in["a"], "")
	w.hub.apply("Widget/w", "spec: {pool: {size: 4}, colour: red}")
	w.awaitSplit("widget/w", "a=2:Applied b=2:Failed")
	w.hub.awaitWords(assignment("widget/w"), "{.clusters[1].reason}", "CustomResourceDefinition")
	w.awaitEvent("w", "Failed")

	w.defineWidgets(w.in["b"], "")
	w.awaitSplit("widget/w", "a=2:Applied b=2:Applied")
	for _, member := range w.in {
		member.expect("widget/w", "{.spec.pool.size} {.spec.colour}", "2 red")
		member.patch("widget/w", "status: {replicas: 2}", "status")
	}
	w.hub.await("widget/w", "{.status.replicas}", "4")
}

func TestAMemberAtFaultDelaysNoOther(t *testing.T) {
	w := federate(t, "a", "expired", "refusing", "stalled")
	w.in["refusing"].apply("ResourceQuota/none", "spec: {hard: {count/services: 0}}")
	w.in["refusing"].awaitWords("resourcequota/none", "{.status.used}", "services")
	secret := "secret/proa-system/" + w.hub.get("cluster//expired", "{.spec.secretName}")
	token := w.hub.get(secret, "{.data.token}")
	w.hub.patch(secret, "stringData: {token: expired}")
	w.hub.await("cluster//expired", ready, "Unauthorized")
	w.Members["stalled"].Stall()

	w.hub.apply("Service/web", "spec: {ports: [{port: 80}]}")
	w.in["a"].arrival("service/web")
	w.hub.await(assignment("service/web"), "{.clusters[0:3].state}", "Applied Unreachable Failed")
	w.hub.awaitWords(assignment("service/web"), "{.clusters[1].reason}", "may have expired")
	w.hub.awaitWords(assignment("service/web"), "{.clusters[2].reason}", "exceeded quota")

	w.hub.patch(secret, "data: {token: "+token+"}")
	w.in["refusing"].delete("resourcequota/none")
	w.Members["stalled"].Restore()
	w.awaitSplit("service/web", "a:Applied expired:Applied refusing:Applied stalled:Applied")
}

func TestAMemberIsKnownByItsUIDAndDescribedByItsNodes(t *testing.T) {
	w := federate(t, "a")
	for _, zone := range []string{"x", "y"} {
		w.in["a"].apply("Node//"+zone, "metadata: {labels: {topology.kubernetes.io/region: eu, topology.kubernetes.io/zone: zone-%s}}", zone)
		w.in["a"].patch("node//"+zone, "status: {allocatable: {cpu: 1500m}}", "status")
	}
	w.hub.await("cluster//a", "{.status.region} {.status.zones[*]} {.status.allocatable.cpu}", "eu zone-x zone-y 3")
	w.hub.awaitWords("cluster//a", "{.status.version}", "v1.")

	w.hub.apply("Cluster//twin", "spec: {address: %q, secretName: %s, id: another}", w.hub.get("cluster//a", "{.spec.address}"), w.hub.get("cluster//a", "{.spec.secretName}"))
	w.hub.await("cluster//twin", ready, "AnotherCluster")
	w.hub.apply("Placement//p", "spec: {clusters: [{name: twin}]}")
	w.hub.apply("ConfigMap/x", "metadata: {labels: {%s}}", placedBy("p"))
	w.awaitSplit("configmap/x", "twin:Unreachable")
	w.in["a"].expect("configmap/x", uid, gone)
}

func TestAStagedRolloutWaitsForEachMember(t *testing.T) {
	w := federate(t, "a", "b", "c")
	w.hub.apply("Placement//p", "spec: {rollout: {maxClusters: 1}}")
	w.deploy("Deployment/web", "p", 3, "one", "")
	w.awaitSplit("deployment/web", "a=1:Applied b=1:Applied c=1:Applied")
	w.heal("a", "b", "c")
	w.deploy("Deployment/web", "p", 3, "two", "")
	w.awaitSplit("deployment/web", "a=1:Applied b=1:Pending c=1:Pending")
	w.heal("a")
	w.awaitSplit("deployment/web", "a=1:Applied b=1:Applied c=1:Pending")

	// b is not healthy. A restart forgets nothing, scaling goes on, and the fix goes to b first.
	w.Restart(t)
	w.deploy("Deployment/web", "p", 6, "two", "")
	w.in["c"].await("deployment/web", "{.spec.replicas} "+image, "2 one")
	w.deploy("Deployment/web", "p", 6, "three", "")
	w.awaitSplit("deployment/web", "a=2:Pending b=2:Applied c=2:Pending")
	w.in["a"].expect("deployment/web", image, "two")
	for _, turn := range [][2]string{{"b", "a"}, {"a", "c"}} {
		w.heal(turn[0])
		w.in[turn[1]].await("deployment/web", image, "three")
	}
}

func TestUnschedulableReplicasMoveAndAreTriedAgain(t *testing.T) {
	w := federateWith(t, func(c *server.Config) { c.Hub.UnschedulableAfter = 300 * time.Millisecond }, "a", "b")
	w.deploy("Deployment/web", "", 6, "one", "")
	w.awaitSplit("deployment/web", "a=3:Applied b=3:Applied")
	w.heal("b")
	for _, name := range []string{"x", "y"} { // a has no node for these
		w.in["a"].apply("Pod/"+name, "metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: one}]}")
	}
	w.awaitSplit("deployment/web", "a=1:Applied b=5:Applied")
	w.awaitEvent("web", "Unschedulable")
	w.in["a"].delete("pod/x")
	w.in["a"].delete("pod/y")
	w.heal("b")
	w.awaitSplit("deployment/web", "a=3:Applied b=5:Applied")
	w.heal("a")
	w.awaitSplit("deployment/web", "a=3:Applied b=3:Applied")
}

func TestCordonedAndPausedMembers(t *testing.T) {
	w := federate(t, "a", "b")
	w.deploy("Deployment/web", "", 4, "one", "")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	w.hub.patch("cluster//b", "spec: {state: Cordoned}")
	w.deploy("Deployment/web", "", 6, "two", "")
	w.hub.apply("ConfigMap/x", "")
	w.in["b"].await("deployment/web", "{.spec.replicas} "+image, "2 two")
	w.awaitSplit("deployment/web", "a=4:Applied b=2:Applied")
	w.awaitSplit("configmap/x", "a:Applied")

	w.hub.patch("cluster//b", "spec: {state: Paused}")
	w.deploy("Deployment/web", "", 6, "three", "")
	w.awaitSplit("deployment/web", "a=4:Applied b=2:Pending")
	w.hub.delete("deployment/web")
	w.awaitSplit("deployment/web", "b:Deleting")
	w.settle("a")
	w.in["b"].expect("deployment/web", image, "two")

	w.hub.patch("cluster//b", "spec: {state: Active}")
	w.in["b"].await("deployment/web", uid, gone)
	w.awaitSplit("configmap/x", "a:Applied b:Applied")
}

func TestAStandbyDuplicateRunsOnlyWhileTheOthersAreLost(t *testing.T) {
	w := federate(t, "a", "b", "c")
	w.hub.apply("Placement//p", "spec: {replicas: Duplicate, failoverAfter: 1ms, clusters: [{name: c, weight: 0}, {name: b, max: 1}, {}]}")
	w.deploy("Deployment/web", "p", 3, "one", "")
	w.awaitSplit("deployment/web", "a=3:Applied b=1:Applied c=0:Applied")
	w.hub.patch("placement//p", "spec: {clusters: [{name: c, weight: 0}, {name: a}]}")
	w.heal("a")
	w.awaitSplit("deployment/web", "a=3:Applied c=0:Applied")
	w.cut("a")
	w.awaitSplit("deployment/web", "a=3:Unreachable c=3:Applied")
	w.heal("c")
	w.hub.patch("placement//p", "spec: {failoverAfter: 1h}")
	w.Restart(t)
	w.settle("c")
	w.awaitSplit("deployment/web", "a=3:Unreachable c=3:Applied")
	w.Members["a"].Restore()
	w.awaitSplit("deployment/web", "a=3:Applied c=0:Applied")
}

func TestAnAutoscalerOfAStatefulSetStaysWithIt(t *testing.T) {
	w := federate(t, "a", "b")
	w.hub.apply("Placement//p", "spec: {clusters: [{name: b}]}")
	w.hub.apply("StatefulSet/db", statefulSet, placedBy("p"), 3)
	w.awaitSplit("statefulset/db", "b=3:Applied")
	w.hub.patch("placement//p", "spec: {clusters: [{}]}")
	w.hub.apply("HorizontalPodAutoscaler/db", "spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}}")
	w.in["b"].await("horizontalpodautoscaler/db", "{.spec.maxReplicas}", "5")
	w.in["b"].awaitWords("statefulset/db", "{.metadata.managedFields[*].manager}", "proa-federation-scale")
	w.awaitSplit("horizontalpodautoscaler/db", "b:Applied")
	w.awaitSplit("statefulset/db", "b=3:Applied")
	w.in["b"].expect("statefulset/db", "{.spec.replicas}", "3")
}

func TestANewAutoscalerEvictsNothingFromAMemberThatIsAway(t *testing.T) {
	w := federate(t, "a", "b")
	w.deploy("Deployment/web", "", 4, "one", "")
	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	first := w.in["b"].get("deployment/web", uid)
	w.cut("b")
	w.hub.apply("HorizontalPodAutoscaler/web", "spec: {maxReplicas: 10, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}")
	w.awaitSplit("deployment/web", "a:Applied b:Unreachable")
	w.heal("a")
	w.settle("a")
	w.Members["b"].Restore()
	w.awaitSplit("horizontalpodautoscaler/web", "a:Applied b:Applied")
	w.in["b"].expect("deployment/web", uid+" {.spec.replicas}", first+" 2")
}

func TestAnAutoscalerTakesOverItsTargetsReplicas(t *testing.T) {
	w := federate(t, "a", "b", "standby")
	w.hub.apply("Placement//p", "spec: {clusters: [{name: standby, weight: 0}, {}]}")
	w.deploy("Deployment/web", "p", 6, "one", "")
	w.awaitSplit("deployment/web", "a=3:Applied b=3:Applied standby=0:Applied")
	w.heal("a", "b")
	w.hub.apply("HorizontalPodAutoscaler/web", "spec: {minReplicas: 4, maxReplicas: 10, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}")
	w.in["b"].await("horizontalpodautoscaler/web", "{.spec.minReplicas}-{.spec.maxReplicas}", "2-5")
	w.hub.await(assignment("deployment/web"), "{.clusters[0:2].state}{.clusters[0:2].desired}", "Applied Applied")
	w.heal("a", "b")
	w.awaitSplit("deployment/web", "a:Applied b:Applied")
	w.in["a"].patch("deployment/web", "spec: {replicas: 5}", "scale")
	w.deploy("Deployment/web", "p", 6, "two", "")
	w.in["a"].await("deployment/web", "{.spec.replicas} "+image, "5 two")
	w.in["b"].await("deployment/web", "{.spec.replicas} "+image, "3 two")

	w.hub.patch("cluster//b", "spec: {state: Draining}")
	w.awaitSplit("deployment/web", "a:Applied b:Leaving")
	w.heal("a")
	w.awaitSplit("horizontalpodautoscaler/web", "a:Applied standby:Unused")
	w.in["b"].expect("deployment/web", uid, gone)
	w.in["a"].await("horizontalpodautoscaler/web", "{.spec.minReplicas}-{.spec.maxReplicas}", "4-10")

	w.hub.await("deployment/web", "{.spec.replicas}", "5")
	w.hub.delete("horizontalpodautoscaler/web")
	w.awaitSplit("deployment/web", "a=5:Applied standby=0:Applied")
}
