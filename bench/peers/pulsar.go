package peers

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// PulsarVersion is the release of Pulsar that is run.
const PulsarVersion = "4.2.4"

var (
	//go:embed pulsar/pom.xml
	pulsarPOM []byte
	// PulsarConfig holds the settings of the broker and its bookie, without ports.
	//
	//go:embed pulsar/standalone.conf
	PulsarConfig string
)

// pulsarJavaOptions let Netty and BookKeeper use their fast paths: direct
// memory, pooled objects and the JDK's own CRC32C.
var pulsarJavaOptions = []string{
	"-XX:+PerfDisableSharedMem",
	"-Djava.net.preferIPv4Stack=true",
	"-Dio.netty.tryReflectionSetAccessible=true",
	"-Dio.netty.leakDetection.level=disabled",
	"-Dio.netty.recycler.maxCapacityPerThread=262144",
	"--add-opens=java.base/java.io=ALL-UNNAMED",
	"--add-opens=java.base/java.lang=ALL-UNNAMED",
	"--add-opens=java.base/java.nio=ALL-UNNAMED",
	"--add-opens=java.base/java.util.zip=ALL-UNNAMED",
	"--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED",
	"--add-opens=java.base/jdk.internal.platform=ALL-UNNAMED",
	"--add-opens=java.base/sun.net=ALL-UNNAMED",
	"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
	"--add-opens=java.management/sun.management=ALL-UNNAMED",
	"--add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED",
}

// PulsarClass returns the command that runs a main class of Pulsar's jars.
func (o *Options) PulsarClass(ctx context.Context, dir, class string, args ...string) (*exec.Cmd, error) {
	jars, err := fetchJars(ctx, o.Cache, "pulsar", PulsarVersion, pulsarPOM)
	if err != nil {
		return nil, err
	}
	return exec.Command(o.Java, slices.Concat(pulsarJavaOptions, strings.Fields(o.JavaOptions),
		[]string{"-Djava.io.tmpdir=" + dir, "-cp", filepath.Join(jars, "*"), class}, args)...), nil
}

// override puts settings in the place of a configuration's own. Adding them is not
// enough: of two values for one name the broker takes the last, and the bookie the first.
func override(config string, settings []string) string {
	lines, added := strings.Split(config, "\n"), strings.Split(strings.Join(settings, "\n"), "\n")
	for _, setting := range added {
		if name, _, ok := strings.Cut(setting, "="); ok {
			lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+"=") })
		}
	}
	return strings.Join(append(lines, added...), "\n")
}

// Pulsar prepares a standalone Pulsar on loopback. Settings are lines such as
// "name=value", which override those of PulsarConfig.
func (o *Options) Pulsar(ctx context.Context, dir string, settings ...string) (Standalone, error) {
	ports, err := FreePorts(3)
	if err != nil {
		return Standalone{}, err
	}
	local, err := loopbackInterface()
	if err != nil {
		return Standalone{}, err
	}
	config := fmt.Sprintf("%sbrokerServicePort=%d\nwebServicePort=%d\nlisteningInterface=%s\n", PulsarConfig, ports[0], ports[1], local)
	configPath := filepath.Join(dir, "standalone.conf")
	if err := os.WriteFile(configPath, []byte(override(config, settings)), 0o644); err != nil {
		return Standalone{}, err
	}
	command, err := o.PulsarClass(ctx, dir, "org.apache.pulsar.PulsarStandaloneStarter",
		"--config", configPath, "--no-functions-worker", "--no-stream-storage",
		"--advertised-address", "127.0.0.1", "--bookkeeper-port", strconv.Itoa(ports[2]))
	return Standalone{Command: command, Port: ports[0], AdminPort: ports[1]}, err
}

// loopbackInterface is for listeningInterface, without which a bookie listens on every address.
func loopbackInterface() (string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return "", err
	}
	local := slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagLoopback != 0 })
	if local < 0 {
		return "", errors.New("this machine has no loopback interface")
	}
	return interfaces[local].Name, nil
}
