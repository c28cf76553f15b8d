package peers

import (
	"context"
	"os/exec"
	"path/filepath"
)

// LonghaulProgram builds the work tree's Longhaul in dir, and returns its path.
func LonghaulProgram(ctx context.Context, dir string) (string, error) {
	program := filepath.Join(dir, "longhaul")
	return program, runTool(exec.CommandContext(ctx, "go", "build", "-o", program, "github.com/longhaul-mq/longhaul/cmd/longhaul"))
}

// LonghaulStandalone prepares a standalone node on loopback, at its defaults but for the flags.
func LonghaulStandalone(program string, flags ...string) (Standalone, error) {
	ports, err := FreePorts(2)
	if err != nil {
		return Standalone{}, err
	}
	args := []string{"standalone", "--data-dir", "data", "--listen", Loopback(ports[0]), "--http-listen", Loopback(ports[1])}
	return Standalone{Command: exec.Command(program, append(args, flags...)...), Port: ports[0], AdminPort: ports[1]}, nil
}
