package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

const defaultTokenLifetime = 30 * 24 * time.Hour

func newTokenCommand() *cobra.Command {
	cmd := group("token", "Make tokens for clients, and the keys that sign them",
		newTokenCreateCommand(), newTokenDescribeCommand(), newSecretCommand(), newKeyPairCommand())
	cmd.Long = `Make tokens for clients, and the keys that sign them. These commands need no node.

Nodes keep no list of tokens, so there are none to list or delete. To shut one out
before it expires, revoke its role's permissions or replace the key.`
	const stateless = "a token is a signed text, of which nodes keep no list\n" +
		"'longhaul namespace describe NS' shows which roles have rights, and 'longhaul namespace revoke NS ROLE' shuts one out"
	cmd.Annotations = map[string]string{"list": stateless, "delete": stateless}
	return cmd
}

func newTokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create ROLE",
		Short:   "Print a token that proves a role",
		Example: "  longhaul token secret jwt.key\n  longhaul token create admin --secret jwt.key > admin.jwt",
		Args:    positional("ROLE"),
	}
	secret := cmd.Flags().String("secret", "", "sign with the secret in this `file`, which nodes have as --jwt-secret")
	private := cmd.Flags().String("private-key", "", "sign with the key in this `file`, whose public half nodes have as --jwt-public-key")
	valid := cmd.Flags().Duration("valid", defaultTokenLifetime, "how long the token lasts; 0 is for ever")
	cmd.MarkFlagsOneRequired("secret", "private-key")
	cmd.MarkFlagsMutuallyExclusive("secret", "private-key")
	addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *valid != 0 && *valid < time.Second {
			return usagef("--valid must be at least 1s, or 0 for ever")
		}
		open, path := auth.SecretSigner, *secret
		if cmd.Flags().Changed("private-key") {
			open, path = auth.KeySigner, *private
		}
		signer, err := open(path)
		if err != nil {
			return err
		}
		var made struct {
			Token   string    `json:"token"`
			Expires time.Time `json:"expires,omitzero"`
		}
		if *valid != 0 {
			made.Expires = time.Now().Add(*valid).Round(time.Second)
		}
		if made.Token, err = signer.Sign(args[0], made.Expires); err != nil {
			return advise(err)
		}
		return report(cmd, made, func(w io.Writer) { fmt.Fprintln(w, made.Token) })
	}
	return cmd
}

func newTokenDescribeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "describe TOKEN",
		Short:   "Show what a token claims, without verifying it",
		Example: "  longhaul token describe file:admin.jwt",
		Args:    positional("TOKEN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			token, err := secret("TOKEN", args[0])()
			if err != nil {
				return err
			}
			claims, err := auth.Claims(token)
			if err != nil {
				return err
			}
			return report(cmd, claims, func(w io.Writer) {
				t := newTable(w)
				for _, name := range slices.Sorted(maps.Keys(claims)) {
					value := fmt.Sprint(claims[name])
					if seconds, ok := claims[name].(float64); ok && slices.Contains([]string{"exp", "nbf", "iat"}, name) {
						value = time.Unix(int64(seconds), 0).UTC().Format(time.RFC3339)
					}
					t.row(printable(name), printable(value))
				}
				t.end()
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func newSecretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "secret FILE",
		Short:   "Write a new shared secret, which both signs and verifies tokens",
		Example: "  longhaul token secret jwt.key\n  longhaul standalone --jwt-secret jwt.key --superusers admin",
		Args:    positional("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if keep, _ := cmd.Flags().GetBool("keep"); keep {
				if _, err := auth.ReadSecret(args[0]); err == nil {
					return reportChange(cmd, "Secret", args[0], "kept")
				}
			}
			if err := createFile(args[0], auth.NewSecret(), 0o600); err != nil {
				return err
			}
			return reportChange(cmd, "Secret", args[0], "created")
		},
	}
	cmd.Flags().Bool("keep", false, "succeed if the file already holds a secret, and leave it")
	addJSONFlag(cmd)
	return cmd
}

func newKeyPairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "key-pair PRIVATE PUBLIC",
		Short:   "Write a new private key that signs tokens, and the public key that nodes verify them with",
		Example: "  longhaul token key-pair jwt.pem jwt.pub\n  longhaul standalone --jwt-public-key jwt.pub --superusers admin",
		Args:    positional("PRIVATE", "PUBLIC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			private, public, err := auth.NewKeyPair()
			if err == nil {
				err = createFile(args[0], private, 0o600)
			}
			if err != nil {
				return err
			}
			if err := createFile(args[1], public, 0o644); err != nil {
				return errors.Join(err, os.Remove(args[0]))
			}
			return reportChange(cmd, "Key pair", args[0], "created")
		},
	}
	addJSONFlag(cmd)
	return cmd
}

// createFile never replaces a file: it may hold the only copy of a key.
func createFile(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists, and is left as it is", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
