// Package peers fetches, configures and runs the servers that the benchmarks
// compare: Longhaul, Apache Pulsar, Kafka and NATS.
//
// Programs are fetched once, into a cache. Preparing a server returns a command
// that is not yet started, so a caller may wrap it. Start runs it as a child
// process, with its data and its log in one directory.
package peers

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/pflag"
)

// Options say where the servers and their data go, and how Java is run.
type Options struct {
	Dir, Cache        string
	Java, JavaOptions string
}

// Standalone is a server of Pulsar's protocol and admin API, ready to start.
type Standalone struct {
	Command         *exec.Cmd
	Port, AdminPort int
}

// AddFlags gives each option a flag and its default.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Dir, "dir", "", "`directory` on the disk to measure (default: the cache)")
	flags.StringVar(&o.Cache, "cache", "", "`directory` for the peers' programs (default: longhaul-bench in the user's cache)")
	flags.StringVar(&o.Java, "java", "java", "the `program` that runs the peers on a JVM: Java 17 or later")
	flags.StringVar(&o.JavaOptions, "java-options", "-Xms2g -Xmx2g -XX:MaxDirectMemorySize=4g -XX:+UseParallelGC", "memory and collector `options` for Pulsar")
}

// MakeScratch creates the cache, and a scratch directory that the caller must
// remove. Call it before the methods that fetch.
func (o *Options) MakeScratch() (scratch string, err error) {
	if o.Cache == "" {
		if o.Cache, err = os.UserCacheDir(); err != nil {
			return "", err
		}
		o.Cache = filepath.Join(o.Cache, "longhaul-bench")
	}
	if o.Dir == "" {
		o.Dir = o.Cache
	}
	for _, dir := range []*string{&o.Cache, &o.Dir} {
		if *dir, err = filepath.Abs(*dir); err != nil {
			return "", err
		}
		if err := os.MkdirAll(*dir, 0o755); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(o.Dir, "run-")
}
