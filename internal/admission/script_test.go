package admission_test

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// TestScripts plays each file of testdata against a server of its own. A file is lines of these forms,
// each of which may go on in indented lines:
//
//	flags: FLAGS
//	let NAME TEXT
//	[until] [as USER] METHOD [NAMESPACE:]RESOURCE[/NAME[/SUBRESOURCE]] [YAML] => CODE [TEXT | !TEXT ...]
//
// The answer and its warnings must hold each TEXT and no !TEXT. See expand for what ${...} stands for.
func TestScripts(t *testing.T) {
	for _, file := range must(filepath.Glob("testdata/*.txt")) {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			text := string(must(os.ReadFile(file)))
			var flags string
			if found := regexp.MustCompile(`(?m)^flags: (.*)`).FindStringSubmatch(text); found != nil {
				flags = found[1]
			}
			start(t, strings.Fields(flags)...).play(text)
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type cluster struct {
	*servertest.Cluster
	t         *testing.T
	webhook   *webhook
	values    map[string]string
	clients   map[string]*http.Client
	resources map[string]string // the path of each, in which %s stands for the namespace
}

func start(t *testing.T, args ...string) *cluster {
	c := &cluster{t: t, webhook: newWebhook(t), resources: map[string]string{}}
	c.Cluster = servertest.Start(t, func(config *server.Config) {
		flags := pflag.NewFlagSet("server", pflag.ContinueOnError)
		config.AddFlags(flags)
		if err := flags.Parse(append(args, "--disable=scheduler")); err != nil {
			t.Fatal(err)
		}
	})
	c.clients = map[string]*http.Client{"": must(rest.HTTPClientFor(c.Config))}
	c.values = map[string]string{
		"c": "containers: [{name: c, image: i}]", "pem": strconv.Quote(string(c.webhook.ca)),
		"ca": base64.StdEncoding.EncodeToString(c.webhook.ca), "port": c.webhook.port(),
	}
	return c
}

var (
	continuation = regexp.MustCompile(`\n[ \t]+`)
	variable     = regexp.MustCompile(`\$\{[^}]+\}`)
	request      = regexp.MustCompile(`^(until )?(?:as (\S+) )?([A-Z]+) +(\S+) *(.*?) *=> (\d+) *(.*)$`)
)

func (c *cluster) play(script string) {
	for line := range strings.Lines(continuation.ReplaceAllString(script, " ")) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || strings.HasPrefix(line, "flags:") {
			continue
		}
		expanded := variable.ReplaceAllStringFunc(line, c.expand)
		if definition, isLet := strings.CutPrefix(expanded, "let "); isLet {
			name, value, _ := strings.Cut(definition, " ")
			c.values[name] = value
			continue
		}
		m := request.FindStringSubmatch(expanded)
		if m == nil {
			c.t.Fatalf("can't parse %s", line)
		}
		try := func() error { return judge(line, c.send(m[2], m[3], m[4], m[5]), m[6], m[7]) }
		if m[1] != "" {
			servertest.Eventually(c.t, try)
		} else if err := try(); err != nil {
			c.t.Error(err)
		}
	}
}

// expand knows ${hook:PATH}, a clientConfig; ${csr:NAME/GROUP}, a certificate request; ${NAME.uid}, of
// an object that the script has made; and what let has defined.
func (c *cluster) expand(reference string) string {
	name, argument, _ := strings.Cut(strings.Trim(reference, "${}"), ":")
	switch name {
	case "hook":
		return fmt.Sprintf("clientConfig: {url: '%s/%s', caBundle: %s}", c.webhook.URL, argument, c.values["ca"])
	case "csr", "der":
		user, group, _ := strings.Cut(argument, "/")
		subject := pkix.Name{CommonName: user, Organization: strings.Fields(group)}
		data := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
		if name == "csr" {
			data = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: data})
		}
		return base64.StdEncoding.EncodeToString(data)
	}
	value, defined := c.values[name]
	if !defined {
		c.t.Fatalf("%s is not defined", reference)
	}
	return value
}

func judge(line, answer, code, wanted string) error {
	right := strings.HasPrefix(answer, code+" ")
	for text := range strings.SplitSeq(wanted, " | ") {
		text, unwanted := strings.CutPrefix(text, "!")
		right = right && strings.Contains(answer, text) != unwanted
	}
	if !right {
		return fmt.Errorf("%s\ngot %.1500s", line, answer)
	}
	return nil
}

// send returns the code, the warnings and the body, without escapes. A user called node-* is a node.
func (c *cluster) send(user, method, target, body string) string {
	if c.clients[user] == nil {
		config := c.As(c.t, user)
		if strings.HasPrefix(user, "node-") {
			config = c.As(c.t, "system:node:"+user, "system:nodes")
		}
		c.clients[user] = must(rest.HTTPClientFor(config))
	}
	contentType := "application/json"
	if method == http.MethodPatch {
		contentType = map[bool]string{true: "application/json-patch+json", false: "application/merge-patch+json"}[strings.HasPrefix(body, "[")]
	}
	if body != "" {
		data, err := yaml.YAMLToJSON([]byte(body))
		if err != nil {
			c.t.Fatalf("%s: %v", body, err)
		}
		body = string(data)
	}
	r := must(http.NewRequestWithContext(c.t.Context(), method, c.URL()+c.pathOf(target), strings.NewReader(body)))
	r.Header.Set("Content-Type", contentType)
	response := must(c.clients[user].Do(r))
	defer response.Body.Close()
	data := must(io.ReadAll(response.Body))
	var made metav1.PartialObjectMetadata
	if json.Unmarshal(data, &made) == nil && made.UID != "" {
		c.values[made.Name+".uid"] = string(made.UID)
	}
	return strings.ReplaceAll(fmt.Sprint(response.StatusCode, " ", response.Header["Warning"], " ", string(data)), `\`, "")
}

func (c *cluster) pathOf(target string) string {
	m := regexp.MustCompile(`^(?:([\w-]+):)?([a-z]+)(.*)`).FindStringSubmatch(target)
	if m == nil {
		return target
	}
	if c.resources[m[2]] == "" {
		for _, list := range must(c.Client.Discovery().ServerPreferredResources()) {
			if strings.HasPrefix(list.GroupVersion, "metrics.k8s.io/") {
				continue // it has pods and nodes too
			}
			root := "/apis/" + list.GroupVersion
			if list.GroupVersion == "v1" {
				root = "/api/v1"
			}
			for _, r := range list.APIResources {
				c.resources[r.Name] = root + map[bool]string{true: "/namespaces/%s/", false: "/"}[r.Namespaced] + r.Name
			}
		}
	}
	return strings.Replace(c.resources[m[2]], "%s", cmp.Or(m[1], "default"), 1) + m[3]
}
