package internal_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestArchitectureMatchesTheFolders(t *testing.T) {
	text, err := os.ReadFile("../docs/architecture.md")
	require.NoError(t, err)
	page := string(text)
	for _, cited := range regexp.MustCompile("`internal/([^`]+)`").FindAllStringSubmatch(page, -1) {
		_, err := os.Stat(cited[1])
		require.NoError(t, err)
	}

	_, section, _ := strings.Cut(page, "## Folders")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed []string
	rows := regexp.MustCompile("(?m)^\\| `([^|]+)` \\|(.*)").FindAllStringSubmatch(section, -1)
	for _, row := range rows {
		folders := strings.Split(row[1], "`, `")
		for _, folder := range folders {
			require.DirExists(t, folder)
		}
		listed = append(listed, folders...)
		for _, inner := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(row[2], -1) {
			listed = append(listed, path.Join(folders[0], inner[1]))
		}
	}
	for _, pattern := range []string{"*/*.go", "*/*/*.go"} {
		files, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, file := range files {
			folder := filepath.Dir(file)
			require.True(t, slices.Contains(listed, folder) || strings.HasSuffix(folder, "test"), "%s is not listed", folder)
		}
	}
}
