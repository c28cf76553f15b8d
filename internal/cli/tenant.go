package cli

import (
	"cmp"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	rolesHelp    = "the `roles` that may do anything inside the tenant"
	clustersHelp = "the `clusters` that the tenant's namespaces may be copied between (none: any)"
)

func newTenantCommand() *cobra.Command {
	return group("tenant", "Manage tenants, which own namespaces",
		newTenantListCommand(), newTenantCreateCommand(), newTenantDescribeCommand(), newTenantSetCommand(), newTenantDeleteCommand())
}

// onTenant returns a command whose argument is a tenant.
func onTenant(cmd *cobra.Command, run func(*cobra.Command, *client.Client, string) error) *cobra.Command {
	cmd.Args = positional("TENANT")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		if err := names.Check("tenant", args[0]); err != nil {
			return err
		}
		return run(cmd, api, args[0])
	})
}

func newTenantListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list",
		Short:   "List the tenants",
		Example: "  longhaul tenant list",
		Args:    positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		tenants, err := api.Tenants(cmd.Context())
		if err != nil {
			return err
		}
		return reportNames(cmd, tenants)
	})
}

func newTenantCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create TENANT", Short: "Create a tenant", Example: "  longhaul tenant create acme --admin-roles ops"}
	roles := cmd.Flags().StringSlice("admin-roles", nil, rolesHelp)
	clusters := cmd.Flags().StringSlice("clusters", nil, clustersHelp)
	return onTenant(cmd, func(cmd *cobra.Command, api *client.Client, name string) error {
		if err := api.CreateTenant(cmd.Context(), name, client.Tenant{AdminRoles: *roles, AllowedClusters: *clusters}); err != nil {
			return err
		}
		return reportChange(cmd, "Tenant", name, "created")
	})
}

func newTenantSetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "set TENANT", Short: "Change a tenant", Example: "  longhaul tenant set acme --clusters east,west"}
	roles := cmd.Flags().StringSlice("admin-roles", nil, rolesHelp)
	clusters := cmd.Flags().StringSlice("clusters", nil, clustersHelp)
	return onTenant(cmd, func(cmd *cobra.Command, api *client.Client, name string) error {
		setRoles, setClusters := cmd.Flags().Changed("admin-roles"), cmd.Flags().Changed("clusters")
		if !setRoles && !setClusters {
			return usagef("nothing to set: give --clusters or --admin-roles")
		}
		tenant, err := api.Tenant(cmd.Context(), name)
		if err != nil {
			return err
		}
		if setRoles {
			tenant.AdminRoles = *roles
		}
		if setClusters {
			tenant.AllowedClusters = *clusters
		}
		if err := api.UpdateTenant(cmd.Context(), name, tenant); err != nil {
			return err
		}
		return reportChange(cmd, "Tenant", name, "changed")
	})
}

func newTenantDescribeCommand() *cobra.Command {
	return onTenant(&cobra.Command{
		Use:     "describe TENANT",
		Short:   "Show a tenant's admin roles, allowed clusters and namespaces",
		Example: "  longhaul tenant describe public",
	}, func(cmd *cobra.Command, api *client.Client, name string) error {
		tenant, err := api.Tenant(cmd.Context(), name)
		if err != nil {
			return err
		}
		namespaces, err := api.Namespaces(cmd.Context(), name)
		if err != nil {
			return err
		}
		value := map[string]any{"name": name, "admin_roles": tenant.AdminRoles, "clusters": tenant.AllowedClusters, "namespaces": namespaces}
		return report(cmd, value, func(w io.Writer) {
			t := newTable(w)
			t.row("Tenant", name)
			t.row("Admin roles", cmp.Or(strings.Join(tenant.AdminRoles, ","), "none"))
			t.row("Allowed clusters", cmp.Or(strings.Join(tenant.AllowedClusters, ","), "any"))
			for _, ns := range namespaces {
				t.row("Namespace", ns)
			}
			t.end()
		})
	})
}

func newTenantDeleteCommand() *cobra.Command {
	return onTenant(&cobra.Command{
		Use:     "delete TENANT",
		Short:   "Delete a tenant that has no namespaces",
		Example: "  longhaul tenant delete acme",
	}, func(cmd *cobra.Command, api *client.Client, name string) error {
		if err := api.DeleteTenant(cmd.Context(), name); err != nil {
			return err
		}
		return reportChange(cmd, "Tenant", name, "deleted")
	})
}
