//go:build linux

package main

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// breadthRows try other objects, sizes and clients than the main rows do.
var breadthRows = []row{
	{"Write and read back 1 MB ConfigMaps", false, largeConfigMaps},
	{"Install large CRDs", false, largeDefinitions},
	{"Write custom resources of 600 fields", false, largeObjects},
	{"kubectl apply of 500 objects", false, kubectlApply},
	{"kubectl get of 2,000 pods as a table", false, kubectlGet},
	{"helm install of 100 objects", false, helmInstall},
	{"Delete a namespace of 1,000 objects", false, deleteFullNamespace},
	{"Write through two webhooks", false, throughWebhooks},
}

const configMapsPath = "/api/v1/namespaces/default/configmaps"

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: metav1.ObjectMeta{Name: name},
		Data: map[string]string{"value": value},
	}
}

func largeConfigMaps(c *client) func() int {
	bodies := make([][]byte, 40)
	for i := range bodies {
		bodies[i] = encode(asJSON, configMap(fmt.Sprint("large-", i), strings.Repeat(fmt.Sprintf("key%05d = \"some setting\"\n", i), 40000)))
	}
	return func() int {
		return repeat(len(bodies), fewClients, func(i int) error {
			return errors.Join(c.post(configMapsPath, asJSON, bodies[i]), c.get(fmt.Sprint(configMapsPath, "/large-", i), asJSON))
		})
	}
}

// fieldsOf returns a JSON object of n fields.
func fieldsOf(n int, value string) string {
	fields := make([]string, n)
	for i := range fields {
		fields[i] = fmt.Sprintf(`"field%d":%s`, i, value)
	}
	return "{" + strings.Join(fields, ",") + "}"
}

// postLargeDefinition installs a CRD of about 150 KB, and returns the path of its objects.
func postLargeDefinition(c *client, group string) string {
	leaf := `{"type":"string","maxLength":64,"description":"` + strings.Repeat("It says what the field is for. ", 6) + `"}`
	spec := `{"type":"object","properties":` + fieldsOf(30, `{"type":"object","properties":`+fieldsOf(20, leaf)+`}`) + `}`
	must(0, c.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", asJSON, fmt.Appendf(nil,
		`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"reports.%s"},"spec":{"group":%[1]q,"scope":"Namespaced",
"names":{"plural":"reports","kind":"Report"},"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object","properties":{"spec":%s}}}}]}}`, group, spec)))
	path := "/apis/" + group + "/v1/namespaces/default/reports"
	await(func() error { return c.get(path, asJSON) })
	return path
}

func largeDefinitions(c *client) func() int {
	return func() int {
		return repeat(12, fewClients, func(i int) error { postLargeDefinition(c, fmt.Sprint("large", i, ".example.com")); return nil })
	}
}

func largeObjects(c *client) func() int {
	path, spec := postLargeDefinition(c, "large.example.com"), fieldsOf(30, fieldsOf(20, `"a value"`))
	post := func(i int) error {
		return c.post(path, asJSON, fmt.Appendf(nil, `{"apiVersion":"large.example.com/v1","kind":"Report","metadata":{"name":"r-%d"},"spec":%s}`, i, spec))
	}
	must(0, post(-1)) // stock holds back the first write to a new kind
	return func() int { return repeat(200, clients, post) }
}

func newNamespace(c *client, name string) string {
	must(c.typed.CoreV1().Namespaces().Create(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	path := "/api/v1/namespaces/" + name
	await(func() error { return c.get(path+"/serviceaccounts/default", asJSON) })
	return path
}

func deleteFullNamespace(c *client) func() int {
	path := newNamespace(c, "full")
	n := 2 * repeat(500, clients, func(i int) error {
		return errors.Join(c.post(path+"/pods", asJSON, encode(asJSON, pod(i))), c.post(path+"/configmaps", asJSON, encode(asJSON, configMap(podName(i), "x"))))
	})
	return func() int {
		must(0, c.call(http.MethodDelete, path, asJSON, "", nil))
		awaitNamespaceGone(c, "full")
		return n
	}
}

func awaitNamespaceGone(c *client, name string) {
	await(func() error {
		if _, err := c.typed.CoreV1().Namespaces().Get(context.Background(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.New("the namespace is still there")
		}
		return nil
	})
}

// throughWebhooks has one webhook add a label, and another refuse what lacks it or is called "refused".
func throughWebhooks(c *client) func() int {
	hooks := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		must(0, json.NewDecoder(r.Body).Decode(&review))
		answer := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if r.URL.Path == "/Mutating" {
			answer.PatchType, answer.Patch = new(admissionv1.PatchTypeJSONPatch), []byte(`[{"op":"add","path":"/metadata/labels/seen","value":"yes"}]`)
		} else {
			answer.Allowed = review.Request.Name != "refused" && strings.Contains(string(review.Request.Object.Raw), `"seen":"yes"`)
		}
		review.Request, review.Response = nil, answer
		must(0, json.NewEncoder(w).Encode(review))
	}))
	path := newNamespace(c, "hooked") + "/pods"
	ca := must(json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hooks.Certificate().Raw})))
	for _, sort := range []string{"Mutating", "Validating"} {
		must(0, c.post("/apis/admissionregistration.k8s.io/v1/"+strings.ToLower(sort)+"webhookconfigurations", asJSON, fmt.Appendf(nil,
			`{"metadata":{"name":"bench"},"webhooks":[{"name":"bench.example.com","sideEffects":"None","admissionReviewVersions":["v1"],"clientConfig":{"url":"%s/%s","caBundle":%s},
"rules":[{"operations":["CREATE"],"apiGroups":[""],"apiVersions":["v1"],"resources":["pods"]}]}]}`, hooks.URL, sort, ca)))
	}
	refused := pod(0)
	refused.Name = "refused"
	await(func() error {
		if c.post(path+"?dryRun=All", asJSON, encode(asJSON, refused)) == nil {
			return errors.New("the webhooks are not in force")
		}
		return c.post(path+"?dryRun=All", asJSON, encode(asJSON, pod(0)))
	})
	return func() int {
		defer hooks.Close()
		return repeat(600, clients, func(i int) error { return c.post(path, asProtobuf, encode(asProtobuf, pod(i))) })
	}
}

// guarded returns the flags that audit every body, and encrypt Secrets. Both servers take the same.
func guarded(dir string) []string {
	return []string{
		"--audit-log-path=" + filepath.Join(dir, "audit.log"),
		"--audit-policy-file=" + writeFile(dir, "audit.json", `{"apiVersion":"audit.k8s.io/v1","kind":"Policy","rules":[{"level":"RequestResponse"}]}`),
		"--encryption-provider-config=" + writeFile(dir, "encryption.json", `{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration",
"resources":[{"resources":["secrets"],"providers":[{"aescbc":{"keys":[{"name":"one","secret":"`+strings.Repeat("A", 43)+`="}]}}]}]}`),
	}
}

var guardedRows = []row{
	{"Write pods with their bodies audited", false, createPods(asProtobuf, 0, 1500, clients)},
	{"Write Secrets, encrypted and audited", false, func(c *client) func() int {
		return func() int {
			return repeat(2000, clients, func(i int) error {
				return c.post("/api/v1/namespaces/default/secrets", asJSON, fmt.Appendf(nil, `{"metadata":{"name":"s-%d"},"stringData":{"key":"%02048[1]d"}}`, i))
			})
		}
	}},
}

func writeFile(dir, name, content string) string {
	path := filepath.Join(dir, name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	must(0, os.WriteFile(path, []byte(content), 0o600))
	return path
}
