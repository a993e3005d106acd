package admission

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotavalidation "k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota/validation"
	webhookconfig "k8s.io/apiserver/pkg/admission/plugin/webhook/config"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/util/webhook"
	psconfig "k8s.io/pod-security-admission/admission/api"
	"k8s.io/pod-security-admission/admission/api/load"
	"k8s.io/pod-security-admission/admission/api/validation"

	"proa.dev/proa/internal/admission/quota"
	"proa.dev/proa/internal/textfile"
)

// settings are what an AdmissionConfiguration says. Each is nil if it is silent.
type settings struct {
	limited                                    []quota.Limited
	podSecurity                                *psconfig.PodSecurityConfiguration
	mutatingCredentials, validatingCredentials webhook.AuthenticationInfoResolver
}

func readSettings(path string) (s settings, _ error) {
	if path == "" {
		return s, nil
	}
	file, err := textfile.Decode[*apiserver.AdmissionConfiguration](path, install.Install)
	if err != nil {
		return s, err
	}
	seen := map[string]bool{}
	for i, entry := range file.Plugins {
		if seen[entry.Name] {
			return s, fmt.Errorf("plugins[%d]: %s is listed twice; keep one", i, entry.Name)
		}
		seen[entry.Name] = true
		data, err := contentOf(entry, filepath.Dir(path))
		if err == nil {
			err = s.set(entry.Name, data)
		}
		if err != nil {
			return s, fmt.Errorf("plugins[%d] (%s): %w", i, entry.Name, err)
		}
	}
	return s, nil
}

func contentOf(entry apiserver.AdmissionPluginConfiguration, folder string) ([]byte, error) {
	switch {
	case entry.Configuration != nil:
		return entry.Configuration.Raw, nil
	case entry.Path == "":
		return nil, errors.New("give it a configuration or a path")
	case filepath.IsAbs(entry.Path):
		return textfile.Read(entry.Path)
	}
	return textfile.Read(filepath.Join(folder, entry.Path))
}

func (s *settings) set(plugin string, data []byte) (err error) {
	switch plugin {
	case "PodSecurity":
		if s.podSecurity, err = load.LoadFromData(data); err == nil {
			err = validation.ValidatePodSecurityConfiguration(s.podSecurity).ToAggregate()
		}
	case "ResourceQuota":
		s.limited, err = readLimited(data)
	case "MutatingAdmissionWebhook":
		s.mutatingCredentials, err = readCredentials(data)
	case "ValidatingAdmissionWebhook":
		s.validatingCredentials, err = readCredentials(data)
	default:
		err = errors.New("only PodSecurity, ResourceQuota, MutatingAdmissionWebhook and ValidatingAdmissionWebhook take a configuration; remove this entry")
	}
	return err
}

func readLimited(data []byte) ([]quota.Limited, error) {
	config, err := resourcequota.LoadConfiguration(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return config.LimitedResources, quotavalidation.ValidateConfiguration(config).ToAggregate()
}

func readCredentials(data []byte) (webhook.AuthenticationInfoResolver, error) {
	config, err := webhookconfig.LoadConfig(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	if config.StaticManifestsDir != "" {
		return nil, errors.New("staticManifestsDir is not supported; create the webhook configurations through the API")
	}
	credentials, err := webhook.NewDefaultAuthenticationInfoResolver(config.KubeConfigFile)
	if err != nil {
		return nil, fmt.Errorf("kubeConfigFile: %w", err)
	}
	return credentials, nil
}
