package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
)

func TestSchemaCommands(t *testing.T) {
	t.Parallel()
	at, file := startNode(t), filepath.Join(t.TempDir(), "order.avsc")
	const topic, definition = "a b?", "{\"type\": \"record\", \"name\": \"Order\",\r\n\t\"fields\": []}"
	require.NoError(t, os.WriteFile(file, []byte("\ufeff"+definition+"\r\n\r\n"), 0o600))

	mustRefuse(t, exitFailed, "has none", "schema", "describe", topic, at)
	require.Contains(t, mustRun(t, "schema", "create", topic, "--type", "avro", "--file", file, "--property", "team=a,b", at), "version 0")
	mustRefuse(t, exitFailed, "cannot become STRING", "schema", "create", topic, "--type", "string", at)
	require.Regexp(t, `\n0 +AVRO +20`, mustRun(t, "schema", "list", topic, at))
	require.Regexp(t, `Property +team=a,b\nDefinition +\{"type".*\n +"fields"`, mustRun(t, "schema", "describe", topic, "--version", "0", at))
	require.Equal(t, definition, mustDecode[client.Schema](t, "schema", "describe", topic, at).Data)
	mustRun(t, "schema", "delete", topic, at)
	mustRefuse(t, exitFailed, "has none", "schema", "delete", topic, at)
	require.Equal(t, "[]\n", mustRun(t, "schema", "list", topic, "--json", at))
}
