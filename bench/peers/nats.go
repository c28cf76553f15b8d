package peers

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
)

// NATSVersion is the release of NATS that is run.
const NATSVersion = "2.15.3"

// NATSProgram returns the path of nats-server, which it builds once.
func (o *Options) NATSProgram(ctx context.Context) (string, error) {
	bin := filepath.Join(o.Cache, "nats-"+NATSVersion)
	program := filepath.Join(bin, "nats-server")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	install := exec.CommandContext(ctx, "go", "install", "github.com/nats-io/nats-server/v2@v"+NATSVersion)
	install.Env = append(os.Environ(), "GOBIN="+bin)
	return program, runTool(install)
}
