// Package authn finds out who sent a request.
package authn
