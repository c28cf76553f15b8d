package manual

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLinksResolve(t *testing.T) {
	pages, err := ReadAll(root)
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	anchors := map[string][]string{}
	for _, page := range pages {
		anchors[page.Path] = page.Anchors
	}
	for _, page := range pages {
		for _, link := range page.Links {
			to, err := url.Parse(link)
			require.NoError(t, err, page.Path)
			if to.IsAbs() {
				continue
			}
			path := page.Path
			if to.Path != "" {
				path = filepath.Join(filepath.Dir(page.Path), to.Path)
			}
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s links to %s: %v", page.Path, link, err)
			} else if to.Fragment != "" && !slices.Contains(anchors[path], to.Fragment) {
				t.Errorf("%s links to %s, and that page has no such heading", page.Path, link)
			}
		}
	}
}
