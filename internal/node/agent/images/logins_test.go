package images

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
)

func TestLoginsGoOnlyToTheirRegistries(t *testing.T) {
	logins, err := parseLogins(&corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths": {
		"https://index.docker.io/v1/": {"auth": "aHViOnB3"},
		"*.example.test": {"username": "wide"},
		"eu.example.test/team": {"username": "team"},
		"other.test:5000": {"username": "port"}}}`)}})
	if err != nil {
		t.Fatal(err)
	}
	for image, want := range map[string]string{
		"nginx":                         "hub",
		"eu.example.test/team/app:1":    "team wide",
		"eu.example.test/teammate/app":  "wide",
		"a.b.example.test/app":          "",
		"eu.example.test.evil.test/app": "",
		"eu.example.test:444/app":       "",
		"other.test:5000/app":           "port",
		"other.test/app":                "",
	} {
		ref, err := name.ParseReference(image)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, login := range loginsFor(ref.Context(), logins) {
			got = append(got, login.Username)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}
