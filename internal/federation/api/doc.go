// +k8s:deepcopy-gen=package
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=dev.proa.federation.v1

// Package api holds the three kinds of federation.proa.dev/v1, and the labels and annotations that
// steer the federation. After changing a type, run make generate.
package api

//go:generate go tool deepcopy-gen --output-file zz_generated.deepcopy.go .
//go:generate go tool openapi-gen --output-model-name-file zz_generated.names.go --output-dir generated --output-pkg generated --report-filename generated/report .
//go:generate rm -r generated
