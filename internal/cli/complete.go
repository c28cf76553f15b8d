package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Shell completion. What an argument can be follows from its name in the usage
// line, and what a flag's value can be from the flag, so a new command needs no code here.

const (
	// completionTimeout is how long a key press waits for a node.
	completionTimeout = 2 * time.Second
	maxCompletions    = 1000
)

func newCompletionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish", "powershell"}
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print a script that completes commands and names in a shell",
		Long: "Print a script for bash, zsh, fish or powershell that completes commands, flags and contexts,\n" +
			"and asks the node for tenants, namespaces, topics, subscriptions, nodes, regions and links.",
		Example: `  source <(longhaul completion bash)
  longhaul completion zsh > "${fpath[1]}/_longhaul"
  longhaul completion fish > ~/.config/fish/completions/longhaul.fish`,
		Args:      positional("SHELL"),
		ValidArgs: shells,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(out)
			}
			return usagef("unknown shell %q; want one of %s", args[0], strings.Join(shells, ", "))
		},
	}
}

// request is a word to complete, with the arguments before it.
type request struct {
	cmd   *cobra.Command
	args  []string
	typed string
}

// source lists candidates. It may list some that do not begin with what is typed.
type source func(request) ([]string, error)

// asking makes a source that asks the node which the command would talk to.
func asking(list func(context.Context, *client.Client, request) ([]string, error)) source {
	return func(r request) ([]string, error) {
		if r.cmd.Flag("context") == nil {
			return nil, nil
		}
		t, _, err := chooseTarget(r.cmd.Flags())
		if err != nil {
			return nil, err
		}
		api, err := t.client()
		if err != nil {
			return nil, err
		}
		defer api.Close()
		ctx, cancel := context.WithTimeout(r.cmd.Context(), completionTimeout)
		defer cancel()
		return list(ctx, api, r)
	}
}

func words(list ...string) source { return func(request) ([]string, error) { return list, nil } }

func contextSource(request) ([]string, error) { return contextNames() }

var (
	tenantSource = asking(func(ctx context.Context, api *client.Client, _ request) ([]string, error) {
		return api.Tenants(ctx)
	})
	namespaceSource = asking(func(ctx context.Context, api *client.Client, r request) ([]string, error) {
		return completePath(ctx, api, r.typed, "")
	})
	// A new namespace or topic has only its parents completed.
	newNamespaceSource = parentsOnly(namespaceSource)
	newTopicSource     = parentsOnly(topicSource)
	topicSource        = asking(completeTopic)
	subscriptionSource = asking(func(ctx context.Context, api *client.Client, r request) ([]string, error) {
		if len(r.args) == 0 {
			return nil, nil
		}
		topic, err := names.ParseTopic(r.args[0])
		if err != nil {
			return nil, err
		}
		return api.Subscriptions(ctx, topic)
	})
	nodeSource = asking(func(ctx context.Context, api *client.Client, _ request) ([]string, error) {
		nodes, err := api.Nodes(ctx)
		return texts(nodes, func(n client.Node) string { return n.Name }), err
	})
	regionSource = asking(func(ctx context.Context, api *client.Client, _ request) ([]string, error) {
		regions, err := api.Regions(ctx)
		return texts(regions, func(r client.Region) string { return r.Name }), err
	})
	linkSource    = asking(func(ctx context.Context, api *client.Client, _ request) ([]string, error) { return linked(ctx, api) })
	clusterSource = asking(func(ctx context.Context, api *client.Client, _ request) ([]string, error) {
		others, err := linked(ctx, api)
		if err != nil {
			return nil, err
		}
		status, err := api.Status(ctx)
		return append(others, status.Cluster), err
	})
)

func texts[T any](items []T, text func(T) string) []string {
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = text(item)
	}
	return list
}

// completePath lists tenants with a slash, or once one is typed its namespaces with a suffix.
func completePath(ctx context.Context, api *client.Client, typed, suffix string) ([]string, error) {
	if tenant, _, ok := strings.Cut(typed, "/"); ok {
		namespaces, err := api.Namespaces(ctx, tenant)
		return texts(namespaces, func(ns names.Namespace) string { return string(ns) + suffix }), err
	}
	tenants, err := api.Tenants(ctx)
	return texts(tenants, func(tenant string) string { return tenant + "/" }), err
}

// completeTopic goes one level at a time, so that it never lists more than one
// namespace. The topics of public/default also complete by their short names.
func completeTopic(ctx context.Context, api *client.Client, r request) ([]string, error) {
	const scheme = "persistent://"
	path, full := strings.CutPrefix(r.typed, scheme)
	topicsIn := func(ns names.Namespace, drop string) []string {
		topics, _ := listTopics(ctx, api, ns) // A role may be allowed one list and not another.
		return texts(topics, func(t names.Topic) string { return strings.TrimPrefix(string(t), scheme+drop) })
	}
	var list []string
	if parts := strings.SplitN(path, "/", 3); len(parts) == 3 {
		list = topicsIn(names.Namespace(parts[0]+"/"+parts[1]), "")
	} else if list, _ = completePath(ctx, api, path, "/"); len(parts) == 1 && !full {
		list = append(list, topicsIn(names.DefaultNamespace, string(names.DefaultNamespace)+"/")...)
	}
	if full {
		list = texts(list, func(path string) string { return scheme + path })
	}
	return list, nil
}

func parentsOnly(all source) source {
	return func(r request) ([]string, error) {
		list, err := all(r)
		return slices.DeleteFunc(list, func(s string) bool { return !strings.HasSuffix(s, "/") }), err
	}
}

// commaSeparated completes the last item of a list such as a,b or a>b.
func commaSeparated(item source) source {
	return func(r request) ([]string, error) {
		end := strings.LastIndexAny(r.typed, ",>") + 1
		before := r.typed[:end]
		r.typed = r.typed[end:]
		list, err := item(r)
		return texts(list, func(s string) string { return before + s }), err
	}
}

// argumentSource returns the source for an argument, by its name in the usage line.
func argumentSource(cmd *cobra.Command, name string) source {
	if cmd.Name() == "create" && cmd.Parent().Name() == strings.ToLower(name) {
		return map[string]source{"NAMESPACE": newNamespaceSource, "TOPIC": newTopicSource}[name]
	}
	return map[string]source{
		"TENANT": tenantSource, "NAMESPACE": namespaceSource, "TOPIC": topicSource, "SUBSCRIPTION": subscriptionSource,
		"NODE": nodeSource, "REGION": regionSource, "CLUSTER": linkSource, "CONTEXT": contextSource,
		"RIGHTS": commaSeparated(words("produce", "consume")),
	}[name]
}

// flagSource returns the source for a flag, by its name or else by that of its value.
func flagSource(flag *pflag.Flag) source {
	value, _ := pflag.UnquoteUsage(flag)
	if choices := strings.Split(value, "|"); len(choices) > 1 {
		return words(choices...)
	}
	if s, ok := map[string]source{
		"context": contextSource, "subscription": subscriptionSource, "replicate": commaSeparated(clusterSource), "cold-to": regionSource,
		"durability": words("default", "local", "regions=2", "regions=3"), "log-level": words("debug", "info", "warn", "error"),
		"log-format": words("text", "json"), "roles": commaSeparated(words("broker", "store", "meta")), "mode": words("stretched", "linked", "hub"),
	}[flag.Name]; ok {
		return s
	}
	return map[string]source{
		"topic": topicSource, "node": nodeSource, "region": regionSource, "cluster": clusterSource, "position": words("earliest", "latest"),
		"regions": commaSeparated(regionSource), "clusters": commaSeparated(clusterSource), "namespaces": commaSeparated(namespaceSource),
	}[value]
}

// complete returns what a shell may offer. Errors offer nothing: they have no place to go.
func (s source) complete(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	directive := cobra.ShellCompDirectiveNoFileComp
	if s == nil {
		return nil, directive
	}
	list, err := s(request{cmd, args, typed})
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
		return nil, directive
	}
	// A tab or a newline in a name would be read as part of the protocol, and shells expand the rest.
	list = slices.DeleteFunc(list, func(name string) bool {
		return !strings.HasPrefix(name, typed) || printable(name) != name || strings.ContainsAny(name, "$`\\\"'")
	})
	if slices.ContainsFunc(list, func(name string) bool { return strings.HasSuffix(name, "/") }) {
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	// The last name stays, or the shell would fill in a beginning that only the first ones share.
	if slices.Sort(list); len(list) > maxCompletions {
		list = append(list[:maxCompletions-1], list[len(list)-1])
	}
	return list, directive
}

// addCompletions gives every command under cmd its sources.
func addCompletions(cmd *cobra.Command) {
	arguments := strings.Fields(cmd.Use)[1:]
	if i := slices.IndexFunc(arguments, func(s string) bool { return strings.HasPrefix(s, "-") }); i >= 0 {
		arguments = arguments[:i]
	}
	if cmd.ValidArgs == nil && cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) >= len(arguments) {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			name := strings.Trim(arguments[len(args)], "[]")
			if slices.Contains([]string{"FILE", "PRIVATE", "PUBLIC"}, name) {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return argumentSource(cmd, name).complete(cmd, args, typed)
		}
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if s := flagSource(flag); s != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, s.complete) // fails only if the command has chosen its own
		}
	})
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
}
