package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/sheet"
)

// priceKinds has each kind's unit, and the long name of its column in a table.
var priceKinds = []struct {
	kind         catalog.PriceKind
	unit, column string
}{
	{catalog.Compute, "a core for an hour", "compute_usd_per_core_hour"},
	{catalog.Storage, "a GB for a month", "storage_usd_per_gb_month"},
	{catalog.Egress, "a GB that leaves the region", "egress_usd_per_gb"},
}

func newMapPricesCommand() *cobra.Command {
	cmd := reporting(&cobra.Command{
		Use:   "prices",
		Short: "Show, set or load the prices of compute, storage and egress",
		Example: `  longhaul map prices
  longhaul map prices set west --compute 0.025
  longhaul map prices load prices.csv`,
		Args: noVerb,
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		prices, err := api.Prices(cmd.Context())
		if err != nil {
			return err
		}
		return report(cmd, prices, func(w io.Writer) { printPrices(w, prices) })
	})
	cmd.AddCommand(newPricesSetCommand(), newPricesLoadCommand())
	return cmd
}

func newPricesSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set REGION",
		Short: "Set a region's prices, in dollars",
		Long:  "Set a region's prices, in dollars. The region '*' stands for all that have none of their own,\nand the price 'default' removes one.",
		Example: `  longhaul map prices set west --compute 0.025 --storage 0.03
  longhaul map prices set east --to west --egress 0.09
  longhaul map prices set '*' --egress default`,
		Args: positional("REGION"),
	}
	for _, k := range priceKinds {
		cmd.Flags().String(string(k.kind), "", "`dollars` for "+k.unit)
	}
	to := cmd.Flags().String("to", catalog.AnyRegion, "the `region` that --egress is to")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		var changes []catalog.PriceChange
		for _, k := range priceKinds {
			flag, change := cmd.Flag(string(k.kind)), catalog.PriceChange{Kind: k.kind, Region: args[0]}
			if !flag.Changed {
				continue
			}
			if text := flag.Value.String(); text != "default" {
				dollars, err := strconv.ParseFloat(text, 64)
				if err != nil {
					return usagef("--%s takes a number of dollars such as 0.02, or default, not %q", k.kind, text)
				}
				change.Dollars = &dollars
			}
			if k.kind == catalog.Egress {
				change.To = *to
			}
			if err := change.Check(); err != nil {
				return usageError{err}
			}
			changes = append(changes, change)
		}
		switch {
		case *to == "":
			return usagef("--to is empty")
		case cmd.Flag("to").Changed && !cmd.Flag(string(catalog.Egress)).Changed:
			return usagef("--to goes with --egress")
		case len(changes) == 0:
			return usagef("give --compute, --storage or --egress")
		}
		return changePrices(cmd, api, client.PriceChanges{Changes: changes})
	})
}

func newPricesLoadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "load FILE",
		Short: "Set prices from a CSV file; - is standard input",
		Long: `Set prices from a CSV file: all of them or, if a line is wrong, none. An empty
cell changes nothing, and other columns are left out.

  region,to,compute,storage,egress
  east,,0.04,0.08,0.02
  west,,0.025,0.03,
  east,west,,,0.09`,
		Example: "  longhaul map prices load prices.csv",
		Args:    positional("FILE"),
	}
	replace := cmd.Flags().Bool("replace", false, "remove all prices that the file does not give")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		in := cmd.InOrStdin()
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			in = file
		}
		changes, err := readPrices(in)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return changePrices(cmd, api, client.PriceChanges{Changes: changes, Replace: *replace})
	})
}

const priceHeader = "the header needs region, and any of compute, storage and egress"

func readPrices(r io.Reader) (changes []catalog.PriceChange, _ error) {
	columns := []string{"region", "from", "to"}
	for _, k := range priceKinds {
		columns = append(columns, string(k.kind), k.column)
	}
	type given struct {
		line    int
		dollars float64
	}
	seen := map[catalog.PriceChange]given{}
	err := sheet.Read(r, nil, columns, func(row sheet.Row) error {
		if len(seen) == 0 {
			if err := checkPriceColumns(row.Columns()); err != nil {
				return err
			}
		}
		region := cmp.Or(row.Text("region"), row.Text("from"))
		if region == "" {
			return errors.New("no region; " + priceHeader)
		} else if row.Has("from") && row.Text("from") != region {
			return errors.New("region and from mean the same, and differ")
		}
		for _, column := range columns[3:] {
			if !row.Has(column) {
				continue
			}
			dollars, err := row.Number(column)
			if err != nil {
				return err
			}
			kind, _, _ := strings.Cut(column, "_")
			change := catalog.PriceChange{Kind: catalog.PriceKind(kind), Region: region}
			if change.Kind == catalog.Egress {
				change.To = cmp.Or(row.Text("to"), catalog.AnyRegion)
			}
			if earlier, ok := seen[change]; ok && earlier.dollars != dollars {
				return fmt.Errorf("%s of %s is %v, but line %d has %v", kind, region, dollars, earlier.line, earlier.dollars)
			} else if ok || change.To == region && region != catalog.AnyRegion && dollars == 0 {
				continue // Within a region it is free anyway.
			}
			seen[change] = given{row.Line, dollars}
			change.Dollars = &dollars
			if err := change.Check(); err != nil {
				return errors.New(err.Error()) // A bad name in a file is not wrong usage.
			}
			changes = append(changes, change)
		}
		return nil
	})
	if err == nil && len(changes) == 0 {
		err = errors.New("it has no prices; " + priceHeader)
	}
	return changes, err
}

// checkPriceColumns refuses a column that seems to hold prices, and would be left out.
func checkPriceColumns(header []string) error {
	for _, k := range priceKinds {
		if slices.Contains(header, string(k.kind)) || slices.Contains(header, k.column) {
			continue
		}
		for _, column := range header {
			if word, _, _ := strings.Cut(column, "_"); editDistance(word, string(k.kind)) <= 1 {
				return fmt.Errorf("column %q is not known; name it %s if it has dollars for %s, or else remove it", column, k.kind, k.unit)
			}
		}
	}
	return nil
}

func changePrices(cmd *cobra.Command, api *client.Client, changes client.PriceChanges) error {
	prices, err := api.ChangePrices(cmd.Context(), changes)
	if err != nil {
		return err
	}
	counts, strangers := map[catalog.PriceKind]int{}, map[string]bool{}
	for _, c := range changes.Changes {
		counts[c.Kind]++
		for _, region := range []string{c.Region, c.To} {
			if c.Dollars != nil && region != "" && region != catalog.AnyRegion && !slices.Contains(prices.Regions, region) {
				strangers[region] = true
			}
		}
	}
	if len(strangers) > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "Note: no node is in %s. Such prices are kept until one joins there.\n", someOf(slices.Sorted(maps.Keys(strangers))))
	}
	return report(cmd, prices, func(w io.Writer) {
		fmt.Fprintf(w, "Prices changed: %d for compute, %d for storage, %d for egress.\n\n", counts[catalog.Compute], counts[catalog.Storage], counts[catalog.Egress])
		printPrices(w, prices)
	})
}

func printPrices(w io.Writer, p client.Prices) {
	header := []any{"REGION", "CORE-HOUR", "GB-MONTH"}
	if len(p.Regions) > 1 {
		for _, to := range p.Regions {
			header = append(header, "GB TO "+to)
		}
	}
	t := newTable(w, header...)
	for _, from := range p.Regions {
		row := []any{from, formatPrice(p.ComputeIn(from)), formatPrice(p.StorageIn(from))}
		for _, to := range p.Regions {
			if to != from {
				row = append(row, formatPrice(p.EgressBetween(from, to)))
			} else if len(p.Regions) > 1 {
				row = append(row, none)
			}
		}
		t.row(row...)
	}
	t.end()
	if len(p.Compute)+len(p.Storage)+len(p.Egress) == 0 {
		fmt.Fprintln(w, "\nThese are the defaults. Give your own with 'longhaul map prices set' or 'longhaul map prices load'.")
	}
}

func formatPrice(dollars float64) string { return "$" + strconv.FormatFloat(dollars, 'f', -1, 64) }
