// Package audit records who did what. A policy says how much of each request to keep, and the events
// go to a file, a webhook or both. The writes of the server's own controllers are recorded like any other.
package audit

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/apis/audit/install"
	"k8s.io/apiserver/pkg/apis/audit/validation"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/textfile"
)

// An Auditor applies one policy.
type Auditor struct {
	policy  audit.PolicyRuleEvaluator
	backend audit.Backend
	file    io.Closer // may be nil
	stop    chan struct{}
	open    sync.WaitGroup // requests whose last event is still to come
}

// New returns nil if config asks for no audit.
func New(config Config) (*Auditor, error) {
	switch hasBackend := config.Path != "" || config.WebhookFile != ""; {
	case config.PolicyFile == "" && !hasBackend:
		return nil, nil
	case config.PolicyFile == "":
		return nil, errors.New("nothing would be audited without a policy; give --audit-policy-file")
	case !hasBackend:
		return nil, errors.New("--audit-policy-file: the events have nowhere to go; give --audit-log-path or --audit-webhook-config-file")
	}
	rules, err := readPolicy(config.PolicyFile)
	if err != nil {
		return nil, fmt.Errorf("--audit-policy-file %s: %w", config.PolicyFile, err)
	}
	a := &Auditor{policy: policy.NewPolicyRuleEvaluator(rules), stop: make(chan struct{})}
	if a.backend, a.file, err = config.open(); err != nil {
		return nil, err
	}
	return a, a.backend.Run(a.stop)
}

// readPolicy is strict, where the library's reader only warns of a field that it does not know.
func readPolicy(path string) (*auditapi.Policy, error) {
	rules, err := textfile.Decode[*auditapi.Policy](path, install.Install)
	if err != nil {
		return nil, err
	}
	if len(rules.Rules) == 0 {
		return nil, errors.New("rules: give at least one, such as {level: Metadata}")
	}
	return rules, validation.ValidatePolicy(rules).ToAggregate()
}

// ruleFor applies the policy. Whatever that says, the body of a Secret or a token is never recorded.
func (a *Auditor) ruleFor(asked authorizer.Attributes) audit.RequestAuditConfig {
	rule := a.policy.EvaluatePolicyRule(asked)
	if rule.Level.GreaterOrEqual(auditapi.LevelRequest) && carriesCredentials(asked) {
		rule.Level = auditapi.LevelMetadata
	}
	return rule
}

func carriesCredentials(asked authorizer.Attributes) bool {
	switch asked.GetAPIGroup() {
	case "":
		return asked.GetResource() == "secrets" || asked.GetResource() == "serviceaccounts" && asked.GetSubresource() == "token"
	case "authentication.k8s.io":
		return asked.GetResource() == "tokenreviews"
	}
	return false
}

// Close waits for the last requests, which include streams that the HTTP server does not wait for, and
// then sends every event that is still in a buffer.
func (a *Auditor) Close() error {
	finished := within(10*time.Second, a.open.Wait)
	close(a.stop)
	if !within(30*time.Second, a.backend.Shutdown) || !finished {
		return errors.New("some audit events were lost at shutdown; check that the audit webhook answers")
	}
	if a.file != nil {
		return a.file.Close()
	}
	return nil
}

func within(patience time.Duration, wait func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}
