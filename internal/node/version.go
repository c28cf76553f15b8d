package node

import (
	"cmp"
	"regexp"
	"runtime/debug"
	"strings"
)

// A release sets these with the linker's -X.
var releaseVersion, releaseCommit string

// Version is the release that this binary was built from, or "devel" if the build
// did not record one. Commit is its revision in git, if that is known.
var Version, Commit = func() (string, string) {
	info, _ := debug.ReadBuildInfo()
	version, commit := versionOf(cmp.Or(info, &debug.BuildInfo{}))
	return cmp.Or(releaseVersion, version), cmp.Or(releaseCommit, commit)
}()

// pseudoVersion is how Go names a commit without a tag.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

func versionOf(info *debug.BuildInfo) (version, commit string) {
	version, stamped := strings.CutPrefix(info.Main.Version, "v")
	if !stamped {
		version = "devel"
	}
	if match := pseudoVersion.FindStringSubmatch(version); match != nil {
		commit = match[1]
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			commit = setting.Value
		}
	}
	return version, commit
}
