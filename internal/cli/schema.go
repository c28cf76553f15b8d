package cli

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
)

func newSchemaCommand() *cobra.Command {
	return group("schema", "Manage the schemas of topics",
		newSchemaListCommand(), newSchemaCreateCommand(), newSchemaDescribeCommand(), newSchemaDeleteCommand())
}

func addedAt(s client.Schema) string { return time.UnixMilli(s.Timestamp).UTC().Format(time.RFC3339) }

func newSchemaListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list TOPIC",
		Short:   "List the versions of a topic's schema",
		Example: "  longhaul schema list orders",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		versions, err := api.Schemas(cmd.Context(), topic)
		if err != nil {
			return err
		}
		return report(cmd, versions, func(w io.Writer) {
			t := newTable(w, "VERSION", "TYPE", "ADDED")
			for _, v := range versions {
				t.row(v.Version, v.Type, addedAt(v))
			}
			t.end()
		})
	}))
}

func newSchemaCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create TOPIC",
		Short:   "Add a version to a topic's schema, if it is compatible",
		Example: "  longhaul schema create orders --type avro --file order.avsc\n  longhaul schema create greetings --type string",
		Args:    positional("TOPIC"),
	}
	kind := cmd.Flags().String("type", "", "the schema's `type`: avro, json, protobuf, protobuf_native, key_value, string, int64 and so on")
	file := cmd.Flags().String("file", "", "the `file` with the definition, or - for standard input")
	properties := cmd.Flags().StringArray("property", nil, "a property of the schema, as `key=value` (repeatable)")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) (err error) {
		if *kind == "" {
			return usagef("give the schema's --type, such as avro or string")
		}
		given := client.NewSchema{Type: strings.ToUpper(*kind), Properties: map[string]string{}}
		for _, property := range *properties {
			key, value, ok := strings.Cut(property, "=")
			if !ok {
				return usagef("--property %q is not key=value", property)
			}
			given.Properties[key] = value
		}
		if given.Schema, err = readDefinition(cmd, *file); err != nil {
			return err
		}
		version, err := api.AddSchema(cmd.Context(), topic, given)
		if err != nil {
			return err
		}
		return report(cmd, map[string]any{"name": topic, "version": version}, func(w io.Writer) {
			fmt.Fprintf(w, "The schema is version %d of %s.\n", version, topic)
		})
	}))
}

// readDefinition reads a file that is UTF-8, or that names its encoding with a byte order mark.
func readDefinition(cmd *cobra.Command, path string) (string, error) {
	from := cmd.InOrStdin()
	if path == "" {
		return "", nil
	} else if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		from = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(unicode.UTF8.NewDecoder())), schema.MaxBytes+1))
	if len(text) > schema.MaxBytes {
		return "", fmt.Errorf("%s is larger than a schema may be, which is %d KiB", path, schema.MaxBytes>>10)
	}
	return string(bytes.TrimSpace(text)), err
}

func newSchemaDescribeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "describe TOPIC",
		Short:   "Show a topic's schema",
		Example: "  longhaul schema describe orders --version 0",
		Args:    positional("TOPIC"),
	}
	version := cmd.Flags().Int64("version", schema.Latest, "the `number` of the version, or -1 for the latest")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		found, err := api.Schema(cmd.Context(), topic, *version)
		if err != nil {
			return err
		}
		return report(cmd, found, func(w io.Writer) {
			t := newTable(w)
			t.row("Version", found.Version)
			t.row("Type", found.Type)
			t.row("Added", addedAt(found))
			for _, key := range slices.Sorted(maps.Keys(found.Properties)) {
				t.row("Property", key+"="+found.Properties[key])
			}
			label := "Definition"
			for line := range strings.Lines(found.Data) {
				t.row(label, strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "  "))
				label = ""
			}
			t.end()
		})
	}))
}

func newSchemaDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete TOPIC",
		Short:   "Delete all versions of a topic's schema; consumers can then no longer fetch them to decode stored messages",
		Example: "  longhaul schema delete orders",
		Args:    positional("TOPIC"),
	}
	force := cmd.Flags().Bool("force", false, "also start numbering at 0 again, so that stored messages may name a later schema")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if _, err := api.Schema(cmd.Context(), topic, schema.Latest); err != nil && !*force {
			return err
		}
		if err := api.DeleteSchemas(cmd.Context(), topic, *force); err != nil {
			return err
		}
		return reportChange(cmd, "Schema of", topic, "deleted")
	}))
}
