package peers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// fetchJars returns the directory of a project's jars, which Maven fills once.
// The POM lists them, and reads the property PROJECT.version.
func fetchJars(ctx context.Context, cache, project, version string, pom []byte) (string, error) {
	digest := sha256.Sum256(pom)
	jars := filepath.Join(cache, fmt.Sprintf("%s-%s-%x", project, version, digest[:4]))
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}
	work, err := os.MkdirTemp(cache, "maven-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o644); err != nil {
		return "", err
	}
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies",
		"-D"+project+".version="+version, "-DincludeScope=runtime", "-DoutputDirectory=jars", "-Dmdep.prependGroupId=true")
	maven.Dir = work
	if err := runTool(maven); err != nil {
		return "", fmt.Errorf("fetching %s, which needs Maven and Java: %w", project, err)
	}
	return jars, os.Rename(filepath.Join(work, "jars"), jars)
}
