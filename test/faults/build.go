package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/test/planted/bugs"
)

const launcherName = "launch"

// Build compiles longhaul into dir, with the edits laid over its sources, and
// returns the program that Run starts nodes with.
func Build(dir string, edits ...[]bugs.Edit) (string, error) {
	root, err := goCommand("list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return "", err
	}
	overlay, err := bugs.Bug{Name: "overlay", Edits: slices.Concat(edits...)}.Overlay(root, dir)
	if err != nil {
		return "", err
	}
	_, err = goCommand("build", "-buildvcs=false", "-overlay", overlay, "-o", filepath.Join(dir, "longhaul"), filepath.Join(root, "cmd", "longhaul"))
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, launcherName)
	return program, os.WriteFile(program, []byte(launcher), 0o755)
}

func goCommand(args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
