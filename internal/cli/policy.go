package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// levels gives the commands that namespaces and topics share their words.
var levels = [...]struct{ noun, example string }{
	policy.OnNamespace: {"namespace", "acme/orders"},
	policy.OnTopic:     {"topic", "orders"},
}

func parseSubject(level policy.Level, text string) (client.Subject, error) {
	if level == policy.OnTopic {
		topic, err := names.ParseTopic(text)
		return client.OfTopic(topic), err
	}
	ns, err := names.ParseNamespace(text)
	return client.OfNamespace(ns), err
}

func newTopicSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set TOPIC",
		Short: "Set a topic's policies",
		Long:  "Set a topic's policies, for all its partitions. They take effect under traffic.\n\n" + policyHelp,
		Example: `  longhaul topic set orders --retention 30d --deduplication on
  longhaul topic set orders --retention inherit`,
		Args: positional("TOPIC"),
	}
	addPolicyFlags(cmd, policy.OnTopic)
	setPolicies := addLocalFlag(cmd)
	clusters := cmd.Flags().StringSlice("replicate", nil, "`clusters` to copy it between, in place of its namespace's routes, or inherit")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		topic, err := parseSubject(policy.OnTopic, args[0])
		if err != nil {
			return err
		}
		changes, err := policyChanges(cmd)
		if err != nil {
			return err
		} else if slices.Equal(*clusters, []string{"inherit"}) {
			changes[policy.Replication] = nil
		} else if cmd.Flags().Changed("replicate") {
			changes[policy.Replication] = *clusters
		}
		if len(changes) == 0 {
			return usagef("nothing to set: give a policy, such as --retention")
		}
		if err := setPolicies(api, topic, changes); err != nil {
			return err
		}
		return report(cmd, map[string]any{"name": topic.Name, "policies": changes}, func(w io.Writer) {
			fmt.Fprint(w, formatChanges(topic, changes))
		})
	})
}

// addLocalFlag returns a function that sets policies where --local says.
func addLocalFlag(cmd *cobra.Command) func(*client.Client, client.Subject, map[string]any) error {
	local := cmd.Flags().Bool("local", false, "set the policies in this cluster alone, over those that linked clusters share")
	return func(api *client.Client, of client.Subject, changes map[string]any) error {
		if *local {
			return api.SetLocalPolicies(cmd.Context(), of, changes)
		}
		return api.SetPolicies(cmd.Context(), of, changes)
	}
}

func formatChanges(of client.Subject, changes map[string]any) (text string) {
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		text += fmt.Sprintf("Policy %s of %s: %s\n", dashed(name), printable(of.Name), formatPolicy(name, changes[name]))
	}
	return text
}

// policyRows adds the policies that have been set, here or further up, and the grants.
func policyRows(t table, p client.Policies) {
	for _, f := range policy.Fields {
		value, from := f.Get(&p.Own), ""
		if value == nil {
			value, from = f.Get(&p.Inherited), " (inherited)"
		} else if slices.Contains(p.Local, f.Name) {
			from = " (this cluster only)"
		}
		if value != nil {
			t.row("Policy "+dashed(f.Name), formatPolicy(f.Name, value)+from)
		}
	}
	for _, role := range slices.Sorted(maps.Keys(p.Grants)) {
		t.row("Role "+role, strings.Join(p.Grants[role].Names(), ","))
	}
}

func newGrantCommand(level policy.Level) *cobra.Command {
	noun := levels[level].noun
	return reporting(&cobra.Command{
		Use:     "grant " + strings.ToUpper(noun) + " ROLE RIGHTS",
		Short:   "Let a role produce, consume or both",
		Long:    "Let a role produce, consume or both. The rights replace those that it had on this " + noun + ".",
		Example: fmt.Sprintf("  longhaul %s grant %s billing produce,consume", noun, levels[level].example),
		Args:    positional(strings.ToUpper(noun), "ROLE", "RIGHTS"),
	}, func(cmd *cobra.Command, api *client.Client, args []string) error {
		on, err := parseRole(level, args)
		if err != nil {
			return err
		}
		rights, err := policy.ParseGrant(strings.Split(args[2], ","))
		if err != nil {
			return usageError{err}
		}
		if err := api.Grant(cmd.Context(), on, args[1], rights); err != nil {
			return err
		}
		return reportRights(cmd, on, args[1], rights)
	})
}

func newRevokeCommand(level policy.Level) *cobra.Command {
	noun := levels[level].noun
	return reporting(&cobra.Command{
		Use:     "revoke " + strings.ToUpper(noun) + " ROLE",
		Short:   "Take away what a role was granted on a " + noun,
		Example: fmt.Sprintf("  longhaul %s revoke %s billing", noun, levels[level].example),
		Args:    positional(strings.ToUpper(noun), "ROLE"),
	}, func(cmd *cobra.Command, api *client.Client, args []string) error {
		on, err := parseRole(level, args)
		if err != nil {
			return err
		}
		// A mistyped role must not look like a revoked one.
		policies, err := api.Policies(cmd.Context(), on)
		if err != nil {
			return err
		} else if policies.Grants[args[1]] == 0 {
			return fmt.Errorf("role %q has no grant on %s itself; 'longhaul %s describe' lists those that do", args[1], on.Name, noun)
		}
		if err := api.Revoke(cmd.Context(), on, args[1]); err != nil {
			return err
		}
		return reportRights(cmd, on, args[1], 0)
	})
}

// parseRole checks a subject and the role that follows it.
func parseRole(level policy.Level, args []string) (client.Subject, error) {
	if err := names.CheckText("role", args[1]); err != nil {
		return client.Subject{}, err
	}
	return parseSubject(level, args[0])
}

func reportRights(cmd *cobra.Command, on client.Subject, role string, rights policy.Grant) error {
	return report(cmd, map[string]any{"name": on.Name, "role": role, "rights": rights}, func(w io.Writer) {
		text := "nothing"
		if rights != 0 {
			text = strings.Join(rights.Names(), ",")
		}
		fmt.Fprintf(w, "Granted to %s on %s: %s\n", printable(role), printable(on.Name), text)
	})
}
