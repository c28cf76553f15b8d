//go:build operate && linux

package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const chart = "deploy/helm/longhaul"

func TestCompose(t *testing.T) {
	t.Parallel()
	var file struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Volumes     []struct{ Source, Target string }
			Healthcheck struct{ Test []string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(must(t, in(top, "docker-compose", "-f", "deploy/compose/compose.yaml", "config", "--format=json"))), &file))
	service := func(name string) *container {
		s := file.Services[name]
		c := &container{host: name, args: s.Command, env: []string{"LONGHAUL_DATA_DIR=/data"}, mounts: map[string]string{}}
		for name, value := range s.Environment {
			c.env = append(c.env, name+"="+value)
		}
		for _, v := range s.Volumes {
			c.mounts[v.Target] = v.Source
		}
		return c
	}
	e, keys, east, central, west := newEngine(t), service("keys"), service("east"), service("central"), service("west")
	up := func() {
		e.start(keys)
		require.NoError(t, keys.process.Wait())
		e.start(west, central, east)
		e.await(east, 3)
		e.await(west, 3)
		must(t, e.exec(west, file.Services["west"].Healthcheck.Test[2:]...))
	}
	up()
	e.produce(east, "first")
	_, err := try(e.exec(east, "node", "list", "--token=wrong"))
	require.ErrorContains(t, err, "Log in")

	e.kill(east, central, west)
	up()
	require.Equal(t, "first", must(t, e.exec(west, "consume", "orders", "--count=1")))
}

// pods renders the chart, and returns what its StatefulSets would run.
func pods(t *testing.T, values string) (all []*container) {
	values = "--set=image=longhaul,joinSecret=join,settings.memory=128MiB," + values
	must(t, in(top, "helm", "lint", "--strict", chart, values))
	documents := yaml.NewDecoder(strings.NewReader(must(t, in(top, "helm", "template", "release", chart, "--namespace=mq", values))))
	for {
		var object struct {
			Metadata struct{ Name string }
			Spec     struct {
				Replicas int
				Service  string `yaml:"serviceName"`
				Template struct {
					Spec struct {
						Containers []struct {
							Args   []string
							Env    []struct{ Name, Value string }
							Mounts []struct {
								Name string
								Path string `yaml:"mountPath"`
							} `yaml:"volumeMounts"`
						}
					}
				}
			}
		}
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		for i := range object.Spec.Replicas {
			name, spec := fmt.Sprint(object.Metadata.Name, "-", i), object.Spec.Template.Spec.Containers[0]
			expand := strings.NewReplacer("$(POD_NAME)", name).Replace
			c := &container{host: name + "." + object.Spec.Service + ".mq.svc.cluster.local", mounts: map[string]string{}}
			for _, arg := range spec.Args {
				c.args = append(c.args, expand(arg))
			}
			for _, v := range spec.Env {
				c.env = append(c.env, v.Name+"="+expand(v.Value))
			}
			for _, m := range spec.Mounts {
				c.mounts[m.Path] = strings.Replace(m.Name, "data", name, 1)
			}
			all = append(all, c)
		}
	}
}

func TestHelm(t *testing.T) {
	t.Parallel()
	const peers = "voters=1,peers={longhaul-east-0.longhaul-east-nodes.mq.svc.cluster.local:7650,longhaul-west-0.longhaul-west-nodes.mq.svc.cluster.local:7650},"
	east := pods(t, peers+"region=east,init=true")[0]
	central := pods(t, peers+"region=central,serviceMonitor.enabled=true,serviceMonitor.secretName=monitor")[0]
	west := pods(t, peers+"region=west,workers=1")
	e := newEngine(t)
	must(t, in(e.volume("join"), released(t, "longhaul"), "token", "secret", "join.key"))
	e.start(west[1], west[0], central, east)
	e.await(east, 4)
	e.produce(east, "first")

	// The founder comes back at another address, without its volume and still with --init.
	e.stop(east)
	require.NoError(t, os.RemoveAll(e.volume("longhaul-east-0")))
	require.Eventually(t, func() bool {
		list, _ := try(e.exec(central, "node", "list", "--json"))
		return strings.Contains(list, `"state":"down"`)
	}, patience, 300*time.Millisecond)
	e.start(east)
	e.await(east, 4)
	require.Equal(t, "first", must(t, e.exec(east, "consume", "orders", "--count=1")))

	// The certificate also serves clients that start from the Service.
	e.addresses["longhaul-west.mq.svc.cluster.local"] = e.addresses[west[1].host]
	client := &container{host: "client", mounts: central.mounts, env: central.env}
	e.connect(client)
	must(t, e.exec(client, "node", "ready", "--url=https://longhaul-west.mq.svc.cluster.local:8443"))
}

func TestHelmRefuses(t *testing.T) {
	t.Parallel()
	for want, values := range map[string]string{
		"set region": "region=", "set joinSecret": "joinSecret=", "set image": "image=", "replicas": "replicas=3",
		"set init=true": "voters=1", "set by the chart": "settings.roles=meta", "serviceMonitor.secretName": "serviceMonitor.enabled=true",
	} {
		_, err := try(in(top, "helm", "template", "release", chart, "--set=image=longhaul,joinSecret=join,region=east,"+values))
		require.Error(t, err)
		_, said, _ := strings.Cut(err.Error(), "\n")
		require.Contains(t, said, want)
	}
}

func TestSystemd(t *testing.T) {
	t.Parallel()
	read := func(name string) string {
		text, err := os.ReadFile(released(t, "systemd/"+name))
		require.NoError(t, err)
		return string(text)
	}
	e, unit := newEngine(t), read("longhaul.service")
	local := filepath.Join(e.dir, "longhaul.service")
	require.NoError(t, os.WriteFile(local, []byte(strings.ReplaceAll(unit, "/usr/local/bin/longhaul", released(t, "longhaul"))), 0o644))
	remarks, err := in(e.dir, "systemd-analyze", "verify", local).CombinedOutput()
	require.NoError(t, err, "%s", remarks)
	require.NotContains(t, string(remarks), "longhaul.service")

	setting := func(key string) []string {
		_, rest, _ := strings.Cut(unit, "\n"+key+"=")
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Fields(line)
	}
	c := &container{
		host: "east-1.internal", args: setting("ExecStart")[1:], env: setting("Environment"),
		mounts: map[string]string{"/etc/longhaul": "etc", "/var/lib/longhaul": "state"},
	}
	require.NoError(t, os.WriteFile(filepath.Join(e.volume("etc"), "longhaul.yaml"), []byte(read("longhaul.yaml")), 0o644))
	must(t, in(e.volume("etc"), released(t, "longhaul"), "token", "secret", "join.key"))
	e.start(c)
	require.Eventually(t, func() bool {
		_, err := try(e.exec(c, "node", "ready", "--url=https://east-1.internal:8443", "--tls-ca=/var/lib/longhaul/secure/authority.pem"))
		return err == nil
	}, patience, 300*time.Millisecond)
	e.stop(c)
}
