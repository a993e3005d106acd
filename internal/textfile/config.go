package textfile

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// Decode reads a YAML or JSON file in any version that install registers, and returns it defaulted and
// converted to T. An unknown or repeated field is an error, since a misspelt rule would go unenforced.
func Decode[T runtime.Object](path string, install func(*runtime.Scheme)) (config T, err error) {
	data, err := Read(path)
	if err != nil {
		return config, err
	}
	scheme := runtime.NewScheme()
	install(scheme)
	decoded, err := runtime.Decode(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder(), data)
	if runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) { // these errors quote the whole file, keys and all
		return config, fmt.Errorf("give the apiVersion and the kind of a %T", config)
	}
	if err != nil {
		return config, err
	}
	config, isWanted := decoded.(T)
	if !isWanted {
		return config, fmt.Errorf("kind: want a %T, not a %T", config, decoded)
	}
	return config, nil
}
