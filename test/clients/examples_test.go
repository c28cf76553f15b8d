//go:build clients

package clients

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

const examples = "../../examples/"

// TestExamples runs the programs under examples/ on the regions of the demo.
func TestExamples(t *testing.T) {
	t.Run("go", func(t *testing.T) {
		dir := t.TempDir()
		tool(t, "go", "build", "-buildvcs=false", "-o", dir, examples+"go/hello", examples+"go/pipeline")
		for _, mode := range []demo.Mode{demo.Stretched{}, demo.Linked{}} {
			t.Run(mode.Name(), func(t *testing.T) {
				runExamples(t, mode, "Go", program{filepath.Join(dir, "hello")}, program{filepath.Join(dir, "pipeline")})
			})
		}
	})
	t.Run("java", func(t *testing.T) {
		requireSamePins(t, "java/pom.xml", `(?s)<dependency>.*?</dependency>`)
		source := func(file string) program {
			return slices.Concat(java, program{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", javaLibraries(t), examples + "java/" + file})
		}
		runExamples(t, demo.Stretched{}, "Java", source("Hello.java"), source("Pipeline.java"))
	})
	t.Run("python", func(t *testing.T) {
		requireSamePins(t, "python/requirements.txt", `\S+`)
		runExamples(t, demo.Stretched{}, "Python", program{python(t), examples + "python/hello.py"}, program{python(t), examples + "python/pipeline.py"})
	})
}

func runExamples(t *testing.T, mode demo.Mode, language string, hello, pipeline program) {
	d := demotest.Run(t, demo.Options{Mode: mode})
	east, west := d.Node("east").ServiceURL, d.Node("west").ServiceURL

	greeter := hello.start(t, east, west)
	require.Equal(t, []string{"hello from " + language}, greeter.read(1))
	greeter.finish()

	pipeline.start(t, "compute", west)
	collector := pipeline.start(t, "collect", east)
	results := collector.read(3)
	collector.finish()
	slices.Sort(results)
	readme, err := os.ReadFile(examples + "README.md")
	require.NoError(t, err)
	require.Contains(t, string(readme), "```text\n"+strings.Join(results, "\n")+"\n```")
}

// requireSamePins checks that the examples ask for the libraries that they are run with here.
func requireSamePins(t *testing.T, manifest, pin string) {
	pins := func(dir string) []string {
		text, err := os.ReadFile(dir + manifest)
		require.NoError(t, err)
		return regexp.MustCompile(pin).FindAllString(string(text), -1)
	}
	require.NotEmpty(t, pins(examples))
	require.Subset(t, pins("testdata/"), pins(examples))
}
