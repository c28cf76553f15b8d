package health

// Kind is what all conditions with one code have in common.
type Kind struct {
	Code string
	// Severity is the usual one.
	Severity Severity
	Meaning  string
	// Causes are the codes that explain this one, and take its place in a report.
	// With SameSubject they only do so for their own subject.
	Causes      []string
	SameSubject bool
}

// Kinds has every code. The metrics and docs/monitoring.md follow it.
var Kinds []Kind

func declare(k Kind) string {
	Kinds = append(Kinds, k)
	return k.Code
}

// Nodes and regions.
var (
	NodeDown        = declare(Kind{Code: "node-down", Severity: Warning, Meaning: "no node has heard from a node for a second"})
	NodeUnreachable = declare(Kind{Code: "node-unreachable", Severity: Warning, Meaning: "a node answers others, and not this one"})
	RegionDown      = declare(Kind{Code: "region-down", Severity: Warning, Meaning: "no node of a region answers"})
	PathCut         = declare(Kind{Code: "path-cut", Severity: Warning, Meaning: "two live regions cannot reach each other"})
	CPUStarved      = declare(Kind{Code: "cpu-starved", Severity: Notice, Meaning: "a node mostly waits for a processor; a warning after 10 minutes"})
	AuditFailing    = declare(Kind{Code: "audit-failing", Severity: Warning, Meaning: "a node cannot write its audit log"})
)

// Metadata.
var (
	MetaUnavailable  = declare(Kind{Code: "meta-unavailable", Severity: Critical, Meaning: "no majority of etcd answers, so topics cannot be created or moved"})
	MetaFull         = declare(Kind{Code: "meta-full", Severity: Critical, Meaning: "etcd has no space"})
	MetaMemberFailed = declare(Kind{Code: "meta-member-failed", Severity: Critical, Meaning: "a node's etcd member has halted"})
	MetaUnreadable   = declare(Kind{Code: "meta-unreadable", Severity: Critical, Meaning: "a key in etcd cannot be decoded"})
)

// Certificates and restores.
var (
	CertificateExpiring   = declare(Kind{Code: "certificate-expiring", Severity: Warning, Meaning: "a certificate that a flag names expires soon"})
	CertificateExpired    = declare(Kind{Code: "certificate-expired", Severity: Critical, Meaning: "such a certificate has expired"})
	CertificateNotRenewed = declare(Kind{Code: "certificate-not-renewed", Severity: Warning, Meaning: "a node cannot renew its own certificate"})
	Restoring             = declare(Kind{Code: "restoring", Severity: Critical, Meaning: "a restore of the metadata is under way"})
	Restored              = declare(Kind{Code: "restored", Severity: Warning, Meaning: "a restore's report has yet to be accepted"})
)

// Stores.
var (
	DiskFull         = declare(Kind{Code: "disk-full", Severity: Critical, Meaning: "a store takes no new messages"})
	RetentionCut     = declare(Kind{Code: "retention-cut", Severity: Warning, Meaning: "a full disk freed messages early, within the last hour", Causes: []string{DiskFull}, SameSubject: true})
	StoreFailed      = declare(Kind{Code: "store-failed", Severity: Critical, Meaning: "a store takes no writes after a disk error"})
	StoreDamaged     = declare(Kind{Code: "store-damaged", Severity: Critical, Meaning: "a store found unreadable records when it started"})
	StoreFileMissing = declare(Kind{Code: "store-file-missing", Severity: Critical, Meaning: "a store's data file is gone"})
	StoreRot         = declare(Kind{Code: "store-rot", Severity: Critical, Meaning: "a read met a damaged record", Causes: []string{SegmentsDamaged}, SameSubject: true})
	SegmentsDamaged  = declare(Kind{Code: "segments-damaged", Severity: Critical, Meaning: "a store has damaged segments that no other has replaced yet"})
)

// Topics and their copies.
var (
	TooFewStores       = declare(Kind{Code: "too-few-stores", Severity: Critical, Meaning: "no new segment can be opened"})
	OneRegionLeft      = declare(Kind{Code: "one-region-left", Severity: Critical, Meaning: "new messages are kept in one region alone"})
	AllowedRegionsDown = declare(Kind{Code: "allowed-regions-down", Severity: Critical, Meaning: "the regions that a namespace may use cannot serve it"})
	TopicsStalled      = declare(Kind{Code: "topics-stalled", Severity: Critical, Meaning: "topics cannot confirm messages", Causes: []string{TooFewStores, AllowedRegionsDown}})
	ShadowsCutOff      = declare(Kind{Code: "shadows-cut-off", Severity: Critical, Meaning: "a region gets nothing from the owners of topics that it consumes"})
	CopiesMissing      = declare(Kind{Code: "copies-missing", Severity: Warning, Meaning: "segments have fewer copies than they should"})
	OutsideRegions     = declare(Kind{Code: "outside-regions", Severity: Warning, Meaning: "copies remain outside their namespace's allowed regions"})
	DataLost           = declare(Kind{Code: "data-lost", Severity: Critical, Meaning: "segments have no whole copy left"})
)

// Placement.
var (
	SchedulerPaused    = declare(Kind{Code: "scheduler-paused", Severity: Warning, Meaning: "planned moves are stopped"})
	RegionOverCapacity = declare(Kind{Code: "region-over-capacity", Severity: Warning, Meaning: "a region needs more brokers"})
	PinNotKept         = declare(Kind{Code: "pin-not-kept", Severity: Warning, Meaning: "a topic is not where it is pinned"})
)

// Cold segments.
var (
	ColdNowhere        = declare(Kind{Code: "cold-nowhere", Severity: Warning, Meaning: "cold segments have no place to go"})
	ColdMoveFailing    = declare(Kind{Code: "cold-move-failing", Severity: Warning, Meaning: "segments cannot be moved to S3"})
	ColdReadFailing    = declare(Kind{Code: "cold-read-failing", Severity: Critical, Meaning: "readers wait for S3"})
	ColdObjectsDamaged = declare(Kind{Code: "cold-objects-damaged", Severity: Critical, Meaning: "objects in S3 are missing or corrupt"})
	ColdDeleteFailing  = declare(Kind{Code: "cold-delete-failing", Severity: Warning, Meaning: "objects in S3 cannot be deleted"})
)

// Links.
var (
	LinkDown              = declare(Kind{Code: "link-down", Severity: Critical, Meaning: "a linked cluster is unreachable"})
	LinkPaused            = declare(Kind{Code: "link-paused", Severity: Warning, Meaning: "a link is paused"})
	LinkBehind            = declare(Kind{Code: "link-behind", Severity: Warning, Meaning: "a link is far behind", Causes: []string{LinkDown, LinkPaused}, SameSubject: true})
	LinkFillingDisk       = declare(Kind{Code: "link-filling-disk", Severity: Warning, Meaning: "what waits for a link may soon fill a disk"})
	LinkMissing           = declare(Kind{Code: "link-missing", Severity: Warning, Meaning: "a route names a cluster that has no link"})
	ClusterUnpaired       = declare(Kind{Code: "cluster-unpaired", Severity: Warning, Meaning: "a cluster record has no link yet"})
	LinkNotGranted        = declare(Kind{Code: "link-not-granted", Severity: Critical, Meaning: "the other cluster was not granted a namespace"})
	LinkNotRouted         = declare(Kind{Code: "link-not-routed", Severity: Critical, Meaning: "the clusters disagree on a namespace's routes"})
	LinkDiverged          = declare(Kind{Code: "link-diverged", Severity: Critical, Meaning: "a restored cluster and the other have yet to find where they part"})
	LinkOriginUnreachable = declare(Kind{Code: "link-origin-unreachable", Severity: Critical, Meaning: "entries are needed from a cluster that is out of reach"})
	LinkTerminated        = declare(Kind{Code: "link-terminated", Severity: Critical, Meaning: "a topic is terminated on the other cluster"})
	LinkShapeConflict     = declare(Kind{Code: "link-shape-conflict", Severity: Critical, Meaning: "a topic is partitioned differently on the two clusters"})
	LinkRemoteDiskFull    = declare(Kind{Code: "link-remote-disk-full", Severity: Critical, Meaning: "the other cluster's disk is full"})
	LinkRefusedByPolicy   = declare(Kind{Code: "link-refused-by-policy", Severity: Critical, Meaning: "the other cluster's tenant does not allow a route"})
	LinkTopicMoved        = declare(Kind{Code: "link-topic-moved", Severity: Critical, Meaning: "a topic's owner on the other cluster is out of reach", Causes: []string{LinkDown}, SameSubject: true})
	LinkRestarting        = declare(Kind{Code: "link-restarting", Severity: Critical, Meaning: "a topic's copy keeps starting again", Causes: []string{LinkDown}, SameSubject: true})
	LinkRemoteError       = declare(Kind{Code: "link-remote-error", Severity: Critical, Meaning: "the other cluster fails to store a topic's copy"})
	LinkLocalError        = declare(Kind{Code: "link-local-error", Severity: Critical, Meaning: "this cluster fails to read a topic for its copy"})
)
