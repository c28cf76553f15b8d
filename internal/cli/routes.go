package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// addRouteFlags returns a function that gives the change which the flags ask for,
// or nil.
func addRouteFlags(cmd *cobra.Command) func() (*client.Routing, error) {
	flags := cmd.Flags()
	replicate := flags.String("replicate", "", "`routes`: a,b for a full mesh, 'edge*>hub,hub>b' for single directions, 'a>b>c' to relay, or none")
	from := flags.String("from", "earliest", "`position` where new routes start: earliest, now, a time (2026-03-01T12:00:00Z) or an age (90m)")
	primary := flags.String("primary", "", "the only `cluster` that takes publishes, or none for all")
	return func() (*client.Routing, error) {
		var change client.Routing
		if flags.Changed("primary") {
			if change.Primary = primary; *primary == "none" {
				*primary = ""
			} else if err := names.Check("cluster", *primary); err != nil && *primary != "" {
				return nil, usagef("--primary: %w", err)
			}
		}
		if !flags.Changed("replicate") {
			if flags.Changed("from") {
				return nil, usagef("--from says where new routes start, so it needs --replicate")
			} else if change.Primary == nil {
				return nil, nil
			}
			return &change, nil
		}
		if _, err := catalog.ParsePlan(*replicate); err != nil {
			return nil, usagef("--replicate: %w", err)
		}
		var start startPoint
		if start.Set(*from) != nil {
			return nil, usagef("--from: %q is not earliest, now, a time with its zone such as 2026-03-01T12:00:00Z, or an age such as 90m", *from)
		}
		if change.Replicate = replicate; start == latest {
			change.From = time.Now()
		} else if start != earliest {
			change.From = time.UnixMilli(int64(start))
		} else if flags.Changed("from") {
			change.From = time.UnixMilli(0)
		}
		return &change, nil
	}
}

func formatRouting(routing client.Routing) string {
	var items []string
	for _, route := range routing.Routes {
		item := route.From + ">" + route.To
		if route.Via != "" {
			item += " via " + route.Via
		}
		items = append(items, item)
	}
	text := cmp.Or(strings.Join(items, ","), "none")
	if routing.Replicate != nil {
		text += "; '" + *routing.Replicate + "' also takes in clusters that are linked later"
	}
	if routing.Primary != nil {
		text += "; only " + *routing.Primary + " takes publishes"
	}
	return text
}
