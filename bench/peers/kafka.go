package peers

import (
	"context"
	_ "embed"
	"os/exec"
	"path/filepath"
)

// KafkaVersion is the release of Kafka and MirrorMaker 2 that is run.
const KafkaVersion = "4.2.0"

//go:embed kafka/pom.xml
var kafkaPOM []byte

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
