package manual

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme, err := Read(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range pages {
		if link := "docs/" + filepath.Base(page); !slices.Contains(readme.Links, link) {
			t.Errorf("the README does not link to %s", link)
		}
	}
}

func TestRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	const source = "# Pulsar's `way`\n\n[a](b.md#c) ![d](e.png) `f\ng`\n\n## Limits\n\n    h \\\n      i\n\n## Limits\n\n```sh\n# j\n```\n\n| k |\n|---|\n| `l\\|m` |\n"
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	page, err := Read(path)
	require.NoError(t, err)
	require.Equal(t, Page{
		Path: path, Anchors: []string{"pulsars-way", "limits", "limits-1"}, Links: []string{"b.md#c", "e.png"},
		Code: []Code{
			{"pulsars-way", "", []string{"way"}}, {"pulsars-way", "", []string{"f g"}}, {"limits", "", []string{"h i", ""}},
			{"limits-1", "sh", []string{"# j", ""}}, {"limits-1", "", []string{"l|m"}},
		},
	}, page)
}

func TestInvocations(t *testing.T) {
	for line, want := range map[string][][]string{
		"$ longhaul topic where a  # b":                   {{"topic", "where", "a"}},
		"A=b longhaul node --x 'c > d' > e":               {{"node", "--x", "'c > d'"}},
		"echo a | longhaul produce b; longhaul status":    {{"produce", "b"}, {"status"}},
		`longhaul status --url "$(longhaul demo url a)"`:  {{"status", "--url", `"$(longhaul demo url a)"`}, {"demo", "url", "a"}},
		"go run ./cmd/longhaul demo":                      {{"demo"}},
		"go install ./cmd/longhaul && helm get longhaul ": nil,
	} {
		require.Equal(t, want, Invocations(line), line)
	}
}
