package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// setup is what a server has switched on.
type setup int

const (
	plain setup = iota
	// systemTopics is for transactions and topic policies, which slow Pulsar's
	// other work. Longhaul always has them.
	systemTopics
	// secured has TLS, tokens and authorisation.
	secured
)

// target is a running server, as a trial sees it.
type target struct {
	setup                        setup
	serviceURL, tlsURL, adminURL string
	keys                         *keys
	usedCPU                      func() (time.Duration, error)
}

type system struct {
	name    string
	jvm     bool
	prepare func(b *benchmark, ctx context.Context, dir string, s setup, tlsPort int) (peers.Standalone, error)
}

func (s system) String() string { return s.name }

var systems = []system{
	{name: "longhaul", prepare: (*benchmark).prepareLonghaul},
	{name: "pulsar", jvm: true, prepare: (*benchmark).preparePulsar},
}

func (b *benchmark) prepareLonghaul(ctx context.Context, _ string, s setup, tlsPort int) (peers.Standalone, error) {
	program, err := peers.LonghaulProgram(ctx, b.scratch)
	if err != nil {
		return peers.Standalone{}, err
	}
	if s != secured {
		return peers.LonghaulStandalone(program)
	}
	return peers.LonghaulStandalone(program, "--tls-listen", peers.Loopback(tlsPort), "--tls-cert", b.keys.certificate,
		"--tls-key", b.keys.key, "--jwt-secret", b.keys.secret, "--superusers", superuser)
}

// pulsarSettings go on top of the throughput benchmark's, in every setup.
var pulsarSettings = []string{
	// A lone write does not wait for the journal's group to fill.
	"journalFlushWhenQueueEmpty=true",
	"acknowledgmentAtBatchIndexLevelEnabled=true",
	"delayedDeliveryTickTimeMillis=1",
	"isDelayedDeliveryDeliverAtTimeStrict=true",
	"preciseDispatcherFlowControl=true",
	"maxConcurrentNonPersistentMessagePerConnection=100000",
	"defaultNumberOfNamespaceBundles=1",
	"webSocketServiceEnabled=true",
}

// pulsarLogging spares Pulsar the lines that it writes for every request.
const pulsarLogging = `appender.out.type=Console
appender.out.name=out
rootLogger.level=warn
rootLogger.appenderRef.out.ref=out
`

func (b *benchmark) preparePulsar(ctx context.Context, dir string, s setup, tlsPort int) (peers.Standalone, error) {
	if err := os.WriteFile(filepath.Join(dir, "log4j2.properties"), []byte(pulsarLogging), 0o644); err != nil {
		return peers.Standalone{}, err
	}
	options := b.Options
	options.JavaOptions += " -Dlog4j2.configurationFile=log4j2.properties"
	return options.Pulsar(ctx, dir, slices.Concat(pulsarSettings, map[setup][]string{
		systemTopics: {"systemTopicEnabled=true", "topicLevelPoliciesEnabled=true", "transactionCoordinatorEnabled=true"},
		secured: {
			fmt.Sprint("brokerServicePortTls=", tlsPort),
			"tlsCertificateFilePath=" + b.keys.certificate,
			"tlsKeyFilePath=" + b.keys.key,
			"authenticationEnabled=true",
			"authorizationEnabled=true",
			"authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
			"tokenSecretKey=file://" + b.keys.secret,
			"superUserRoles=" + superuser,
			"brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken",
			"brokerClientAuthenticationParameters=token:" + b.keys.token,
		},
	}[s])...)
}
