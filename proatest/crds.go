package proatest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// CRDs installs the CustomResourceDefinitions in the files that match the patterns, such as config/crd/bases/*.yaml.
// Their kinds are served by the time that [Start] returns.
func CRDs(patterns ...string) Option {
	return func(o *options) { o.crds = append(o.crds, patterns...) }
}

func (c *Cluster) define(t testing.TB, patterns []string) {
	t.Helper()
	crds, err := readCRDs(patterns)
	if err != nil {
		t.Fatalf("proatest.CRDs: %v", err)
	}
	client := apiextensionsclient.NewForConfigOrDie(c.Config).CustomResourceDefinitions()
	for _, crd := range crds {
		if _, err := client.Create(t.Context(), crd, metav1.CreateOptions{}); err != nil {
			t.Fatalf("proatest.CRDs: %v", err)
		}
	}
	for _, crd := range crds {
		Eventually(t, func() error { return c.serves(crd) })
	}
}

// serves asks discovery, since that is where clients look.
func (c *Cluster) serves(crd *apiextensionsv1.CustomResourceDefinition) error {
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		list, err := c.Client.Discovery().ServerResourcesForGroupVersion(crd.Spec.Group + "/" + version.Name)
		if err != nil || !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == crd.Spec.Names.Plural }) {
			return errors.Join(fmt.Errorf("version %s of %s is not served", version.Name, crd.Name), err)
		}
	}
	return nil
}

func readCRDs(patterns []string) (crds []*apiextensionsv1.CustomResourceDefinition, _ error) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // a malformed one matches nothing
		if len(paths) == 0 {
			return nil, fmt.Errorf("no file matches %q", pattern)
		}
		for _, path := range paths {
			found, err := readCRDFile(path)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			crds = append(crds, found...)
		}
	}
	return crds, nil
}

func readCRDFile(path string) (crds []*apiextensionsv1.CustomResourceDefinition, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	for documents := yaml.NewYAMLOrJSONDecoder(file, 4096); ; {
		var crd *apiextensionsv1.CustomResourceDefinition
		switch err := documents.Decode(&crd); {
		case errors.Is(err, io.EOF):
			return crds, nil
		case err != nil:
			return nil, err
		case crd == nil: // an empty document
		case crd.Kind != "CustomResourceDefinition":
			return nil, fmt.Errorf("it holds an object of kind %q; name files of CustomResourceDefinitions alone", crd.Kind)
		default:
			crds = append(crds, crd)
		}
	}
}
