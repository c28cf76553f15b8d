package peers

import (
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// KafkaVersion is the release of Kafka and MirrorMaker 2 that is run.
const KafkaVersion = "4.2.0"

//go:embed kafka/pom.xml
var kafkaPOM []byte

// KafkaTuning holds a broker's settings for speed. Socket buffers are left to the
// kernel, and record batches may be large.
const KafkaTuning = `socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
message.max.bytes=16777216
`

// KafkaNode formats the storage of a node with that configuration, in dir, and
// returns the command that runs it there. The cluster's id is made from its name.
func (o *Options) KafkaNode(ctx context.Context, dir, cluster, config string) (*exec.Cmd, error) {
	const file = "server.properties"
	id := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%-16.16s", cluster))
	if err := os.WriteFile(filepath.Join(dir, file), []byte(config), 0o644); err != nil {
		return nil, err
	}
	format, err := o.KafkaClass(ctx, dir, "kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", id)
	if err != nil {
		return nil, err
	}
	format.Dir = dir
	if err := runTool(format); err != nil {
		return nil, err
	}
	return o.KafkaClass(ctx, dir, "kafka.Kafka", file)
}

// KafkaClass returns the command that runs a main class of Kafka's jars, with a
// heap of 1 GiB and the collector settings that Kafka recommends.
func (o *Options) KafkaClass(ctx context.Context, dir, class string, args ...string) (*exec.Cmd, error) {
	jars, err := fetchJars(ctx, o.Cache, "kafka", KafkaVersion, kafkaPOM)
	if err != nil {
		return nil, err
	}
	return exec.Command(o.Java, append([]string{
		"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:+PerfDisableSharedMem",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Djava.io.tmpdir=" + dir,
		"-cp", filepath.Join(jars, "*"), class,
	}, args...)...), nil
}
