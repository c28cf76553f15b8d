package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// addJSONFlag gives a command the --json flag that report obeys.
func addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("json", false, "print JSON, for scripts")
}

// wantsJSON says whether --json was given.
func wantsJSON(cmd *cobra.Command) bool {
	on, err := cmd.Flags().GetBool("json")
	return err == nil && on
}

// report prints a command's result: value as one line of JSON under --json,
// and otherwise whatever text writes.
func report(cmd *cobra.Command, value any, text func(w io.Writer)) error {
	if wantsJSON(cmd) {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	var page strings.Builder
	text(&page)
	_, err := io.WriteString(cmd.OutOrStdout(), page.String())
	return err
}

// table lines up rows of cells in columns.
type table struct{ columns *tabwriter.Writer }

// newTable starts a table, with a header row if one is given.
func newTable(w io.Writer, header ...any) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

// row adds a row, each cell made printable.
func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.columns, strings.Join(texts, "\t"))
}

// end writes the table out.
func (t table) end() { t.columns.Flush() }

// printable escapes whatever could move a terminal's cursor, change its state
// or reorder its text.
func printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// isTerminal says whether a stream is a terminal.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// spin shows on a terminal that work of unknown length goes on, until stop is called.
func spin(stderr io.Writer, doing string) (stop func()) {
	if !isTerminal(stderr) {
		return func() {}
	}
	bar := progressbar.NewOptions(-1, progressbar.OptionSetWriter(stderr), progressbar.OptionSetDescription(doing),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	return func() { _ = bar.Finish() } // cosmetic
}

// counted gives a number with its noun: "1 line", "1,024 lines".
func counted[N ~int | ~int32 | ~int64 | ~uint32 | ~uint64](n N, noun string) string {
	return english.Plural(int(n), noun, "")
}
