// Package certificates defines the kinds of the certificates API group.
package certificates
