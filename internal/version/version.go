// Package version says which Kubernetes this is, and which proa.
package version

const (
	// Major and Minor name the Kubernetes release whose API proa serves.
	Major, Minor = "1", "37"
	// Proa is proa's own version.
	Proa = "0.1.0"
	// Git is what /version and nodes report. Clients compare it as a Kubernetes version.
	Git = "v" + Major + "." + Minor + ".2+proa." + Proa
)
