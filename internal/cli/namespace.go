package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func newNamespaceCommand() *cobra.Command {
	return group("namespace", "Manage namespaces, which hold topics and say where they are copied",
		newNamespaceListCommand(), newNamespaceCreateCommand(), newNamespaceDescribeCommand(), newNamespaceSetCommand(),
		newGrantCommand(policy.OnNamespace), newRevokeCommand(policy.OnNamespace), newNamespaceDeleteCommand())
}

// onNamespace returns a command whose argument is a namespace.
func onNamespace(cmd *cobra.Command, run func(*cobra.Command, *client.Client, names.Namespace) error) *cobra.Command {
	cmd.Args = positional("NAMESPACE")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		ns, err := names.ParseNamespace(args[0])
		if err != nil {
			return err
		}
		return run(cmd, api, ns)
	})
}

func newNamespaceListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list [TENANT]",
		Short:   "List the namespaces of one tenant, or of all",
		Example: "  longhaul namespace list",
		Args:    positional("[TENANT]"),
	}, func(cmd *cobra.Command, api *client.Client, tenants []string) (err error) {
		if len(tenants) == 0 {
			tenants, err = api.Tenants(cmd.Context())
		} else {
			err = names.Check("tenant", tenants[0])
		}
		if err != nil {
			return err
		}
		var all []names.Namespace
		for _, tenant := range tenants {
			namespaces, err := api.Namespaces(cmd.Context(), tenant)
			if err != nil {
				return err
			}
			all = append(all, namespaces...)
		}
		return reportNames(cmd, all)
	})
}

func newNamespaceCreateCommand() *cobra.Command {
	return onNamespace(&cobra.Command{
		Use:     "create NAMESPACE",
		Short:   "Create a namespace",
		Example: "  longhaul namespace create acme/orders",
	}, func(cmd *cobra.Command, api *client.Client, ns names.Namespace) error {
		if err := api.CreateNamespace(cmd.Context(), ns); err != nil {
			return err
		}
		return reportChange(cmd, "Namespace", ns, "created")
	})
}

func newNamespaceDescribeCommand() *cobra.Command {
	return onNamespace(&cobra.Command{
		Use:     "describe NAMESPACE",
		Short:   "Show a namespace's durability, routes, policies, grants and number of topics",
		Example: "  longhaul namespace describe public/default",
	}, func(cmd *cobra.Command, api *client.Client, ns names.Namespace) error {
		routes, err := api.Routes(cmd.Context(), string(ns))
		if err != nil {
			return err
		}
		durability, err := api.Durability(cmd.Context(), ns)
		if err != nil {
			return err
		}
		topics, err := listTopics(cmd.Context(), api, ns)
		if err != nil {
			return err
		}
		policies, err := api.Policies(cmd.Context(), client.OfNamespace(ns))
		if err != nil {
			return err
		}
		value := map[string]any{"name": ns, "durability": durability, "routes": routes, "topics": len(topics), "policies": policies}
		return report(cmd, value, func(w io.Writer) {
			t := newTable(w)
			t.row("Namespace", ns)
			t.row("Durability", durability)
			t.row("Routes", formatRoutes(routes))
			t.row("Topics", len(topics))
			policyRows(t, policies)
			t.end()
		})
	})
}

func newNamespaceSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAMESPACE",
		Short: "Set a namespace's policies, durability or routes",
		Long: `Set a namespace's policies, where its messages must be synced before they are
acknowledged, or between which linked clusters it is copied. All take effect under
traffic. New routes replace the old ones, and delete no messages.

` + policyHelp,
		Example: `  longhaul namespace set public/default --retention 30d,100GB --ttl 7d
  longhaul namespace set public/default --size-quota 10GB,evict --publish-rate 5000
  longhaul namespace set public/default --durability regions=2
  longhaul namespace set public/default --replicate east,west
  longhaul namespace set public/default --replicate 'edge1>hub,edge2>hub'
  longhaul namespace set public/default --replicate ''`,
	}
	replicate := cmd.Flags().String("replicate", "", "`routes`: a,b for a full mesh, 'a>b,b>c' for single directions, '' for none")
	level := cmd.Flags().String("durability", "", "`rule`: default, local (in the owner's region only) or regions=N")
	addPolicyFlags(cmd, policy.OnNamespace)
	return onNamespace(cmd, func(cmd *cobra.Command, api *client.Client, ns names.Namespace) error {
		setRoutes, setDurability := cmd.Flags().Changed("replicate"), cmd.Flags().Changed("durability")
		changes, err := policyChanges(cmd)
		if err != nil {
			return err
		} else if !setRoutes && !setDurability && len(changes) == 0 {
			return usagef("nothing to set: give --durability, --replicate or a policy, such as --retention")
		}
		routes, err := parseRoutes(*replicate)
		if err != nil {
			return usagef("--replicate: %w", err)
		}
		durability, err := catalog.ParseDurability(*level)
		if err != nil && setDurability {
			return usageError{err}
		}
		changed, text := map[string]any{"name": ns}, ""
		if setDurability {
			if err := api.SetDurability(cmd.Context(), ns, durability); err != nil {
				return err
			}
			changed["durability"], text = durability, fmt.Sprintf("Durability of %s: %s\n", ns, durability)
		}
		if setRoutes {
			if err := api.SetRoutes(cmd.Context(), string(ns), routes); err != nil && setDurability {
				return fmt.Errorf("the durability is set, but not the routes: %w", err)
			} else if err != nil {
				return err
			}
			changed["routes"], text = routes, text+fmt.Sprintf("Routes of %s: %s\n", ns, formatRoutes(routes))
		}
		if len(changes) > 0 {
			if err := api.SetPolicies(cmd.Context(), client.OfNamespace(ns), changes); err != nil && text != "" {
				return fmt.Errorf("the policies are not set, though the rest is: %w", err)
			} else if err != nil {
				return err
			}
			changed["policies"], text = changes, text+formatChanges(client.OfNamespace(ns), changes)
		}
		return report(cmd, changed, func(w io.Writer) { fmt.Fprint(w, text) })
	})
}

func newNamespaceDeleteCommand() *cobra.Command {
	return onNamespace(&cobra.Command{
		Use:     "delete NAMESPACE",
		Short:   "Delete a namespace that has no topics",
		Example: "  longhaul namespace delete acme/orders",
	}, func(cmd *cobra.Command, api *client.Client, ns names.Namespace) error {
		if err := api.DeleteNamespace(cmd.Context(), ns); err != nil {
			return err
		}
		return reportChange(cmd, "Namespace", ns, "deleted")
	})
}

// parseRoutes reads a mesh, "a,b", or directed routes, "a>b,b>a".
func parseRoutes(text string) ([]catalog.Route, error) {
	if strings.TrimSpace(text) == "" {
		return []catalog.Route{}, nil
	}
	var mesh []string
	var routes []catalog.Route
	for item := range strings.SplitSeq(text, ",") {
		ends := strings.Split(item, ">")
		for i := range ends {
			ends[i] = strings.TrimSpace(ends[i])
			if err := names.Check("cluster", ends[i]); err != nil {
				return nil, err
			}
		}
		switch len(ends) {
		case 1:
			mesh = append(mesh, ends[0])
		case 2:
			routes = append(routes, catalog.Route{From: ends[0], To: ends[1]})
		default:
			return nil, fmt.Errorf("%q has more than one '>'; write each route on its own, as in 'a>b,b>c'", item)
		}
	}
	if mesh == nil {
		return routes, nil
	}
	if routes != nil {
		return nil, fmt.Errorf("%q mixes a list of clusters with directed routes; use one form", text)
	}
	// An unquoted a>b reaches us as "a", and must not switch copying off.
	if routes = catalog.Mesh(mesh...); len(routes) == 0 {
		return nil, fmt.Errorf("%q names one cluster; name two or more, put quotes around 'a>b', or give '' to stop copying", text)
	}
	return routes, nil
}

func formatRoutes(routes []catalog.Route) string {
	var items []string
	for _, route := range routes {
		items = append(items, route.From+">"+route.To)
	}
	return cmp.Or(strings.Join(items, ","), "none")
}
