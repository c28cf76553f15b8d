package cli

import (
	"context"
	"fmt"
	"io"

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
		routing, err := api.Routing(cmd.Context(), ns)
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
		value := map[string]any{"name": ns, "durability": durability, "routes": routing.Routes, "primary": routing.Primary, "topics": len(topics), "policies": policies}
		return report(cmd, value, func(w io.Writer) {
			t := newTable(w)
			t.row("Namespace", ns)
			t.row("Durability", durability)
			t.row("Routes", formatRouting(routing))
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
  longhaul namespace set public/default --goal cost --regions east,central
  longhaul namespace set public/default --cold-after 1d --hot-size 10GB --cold-to s3://archive/longhaul
  longhaul namespace set public/default --replicate east,west
  longhaul namespace set public/default --replicate east,west --primary east
  longhaul namespace set public/default --replicate 'edge*>hub,hub>edge1' --from now
  longhaul namespace set public/default --replicate none`,
	}
	routeChange := addRouteFlags(cmd)
	level := cmd.Flags().String("durability", "", "`rule`: default, local (in the owner's region only) or regions=N")
	addPolicyFlags(cmd, policy.OnNamespace)
	setPolicies := addLocalFlag(cmd)
	return onNamespace(cmd, func(cmd *cobra.Command, api *client.Client, ns names.Namespace) error {
		routing, err := routeChange()
		if err != nil {
			return err
		}
		setRoutes, setDurability := routing != nil, cmd.Flags().Changed("durability")
		changes, err := policyChanges(cmd)
		if err != nil {
			return err
		} else if !setRoutes && !setDurability && len(changes) == 0 {
			return usagef("nothing to set: give --durability, --replicate or a policy, such as --retention")
		} else if setRoutes && cmd.Flags().Changed("local") {
			return usagef("--local is for policies; routes are the same in every cluster")
		}
		durability, err := catalog.ParseDurability(*level)
		if err != nil && setDurability {
			return usageError{err}
		}
		changed, text := map[string]any{"name": ns}, ""
		if regions, ok := changes["regions"]; ok && setDurability {
			if err := makeRoom(cmd.Context(), api, ns, regions, durability); err != nil {
				return err
			}
		}
		if setDurability {
			if err := api.SetDurability(cmd.Context(), ns, durability); err != nil {
				return err
			}
			changed["durability"], text = durability, fmt.Sprintf("Durability of %s: %s\n", ns, durability)
		}
		if setRoutes {
			if err := api.ChangeRouting(cmd.Context(), ns, *routing); err != nil && setDurability {
				return fmt.Errorf("the durability is set, but not the routes: %w", err)
			} else if err != nil {
				return err
			}
			now, err := api.Routing(cmd.Context(), ns)
			if err != nil {
				return err
			}
			changed["routes"], text = now.Routes, text+fmt.Sprintf("Routes of %s: %s\n", ns, formatRouting(now))
			if now.Primary != nil {
				changed["primary"] = now.Primary
			}
		}
		if len(changes) > 0 {
			if err := setPolicies(api, client.OfNamespace(ns), changes); err != nil && text != "" {
				return fmt.Errorf("the policies are not set, though the rest is: %w", err)
			} else if err != nil {
				return err
			}
			changed["policies"], text = changes, text+formatChanges(client.OfNamespace(ns), changes)
		}
		return report(cmd, changed, func(w io.Writer) { fmt.Fprint(w, text) })
	})
}

// makeRoom sets the allowed regions ahead of a durability that needs more than are allowed
// now. Otherwise they come after it, since the old durability may need more than they have.
func makeRoom(ctx context.Context, api *client.Client, ns names.Namespace, regions any, d catalog.Durability) error {
	if list, _ := regions.([]string); len(list) > 0 && len(list) < d.Regions {
		return usagef("--durability %s needs more regions than --regions allows", d)
	}
	now, err := api.Policies(ctx, client.OfNamespace(ns))
	if err != nil || now.Own.Regions == nil || len(*now.Own.Regions) == 0 || len(*now.Own.Regions) >= d.Regions {
		return err
	}
	return api.SetPolicies(ctx, client.OfNamespace(ns), map[string]any{"regions": regions})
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
