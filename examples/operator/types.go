package operator

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Greeter asks for servers that answer with a greeting. crd.yaml defines it.
type Greeter struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   GreeterSpec   `json:"spec"`
	Status GreeterStatus `json:"status,omitzero"`
}

// A GreeterSpec is what the user wants.
type GreeterSpec struct {
	Greeting string `json:"greeting"`
	Replicas int32  `json:"replicas"`
}

// A GreeterStatus is what the operator has seen.
type GreeterStatus struct {
	Ready int32 `json:"ready"`
}

// A GreeterList is the answer to a list.
type GreeterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Greeter `json:"items"`
}

// AddToScheme teaches clients these types.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "operator.example", Version: "v1"}
	scheme.AddKnownTypes(version, &Greeter{}, &GreeterList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}

// DeepCopyObject implements runtime.Object.
func (g *Greeter) DeepCopyObject() runtime.Object {
	copied := *g
	g.ObjectMeta.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

// DeepCopyObject implements runtime.Object.
func (l *GreeterList) DeepCopyObject() runtime.Object {
	copied := &GreeterList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		l.Items[i].ObjectMeta.DeepCopyInto(&copied.Items[i].ObjectMeta)
	}
	return copied
}
