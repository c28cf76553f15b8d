package admin_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// restAt is the URL of a node's /admin/v2.
type restAt string

// expect makes a request such as "GET /tenants", and returns the answer's body.
func (url restAt) expect(t *testing.T, status int, request, body string) string {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), method, string(url)+path, strings.NewReader(body)))))
	defer response.Body.Close()
	answer := string(must(io.ReadAll(response.Body)))
	require.Equal(t, status, response.StatusCode, "%s: %s", request, answer)
	return answer
}

func (url restAt) do(t *testing.T, request, body string) {
	t.Helper()
	url.expect(t, http.StatusNoContent, request, body)
}

func (url restAt) reads(t *testing.T, path, want string) {
	t.Helper()
	require.JSONEq(t, want, url.expect(t, http.StatusOK, "GET "+path, ""), path)
}

// sampleOf is a value that no policy has unless it is set.
func sampleOf(f policy.Field) string {
	switch applied := f.Applied().(type) {
	case int, int64:
		return "2048"
	case bool:
		return string(must(json.Marshal(!applied)))
	case policy.DispatchRateSetting:
		return `{"dispatchThrottlingRateInMsg":5,"dispatchThrottlingRateInByte":-1,"relativeToPublishRate":true,"ratePeriodInSecond":2}`
	case policy.QuotaSetting:
		return `{"limitSize":9,"limitTime":8,"policy":"producer_exception"}`
	}
	return map[string]string{
		"retention":                 `{"retentionTimeInMinutes":5,"retentionSizeInMB":-1}`,
		"inactive":                  `{"inactiveTopicDeleteMode":"delete_when_no_subscriptions","maxInactiveDurationSeconds":600,"deleteWhileInactive":true}`,
		"publish_rate":              `{"publishThrottlingRateInMsg":5,"publishThrottlingRateInByte":6}`,
		"subscribe_rate":            `{"subscribeThrottlingRatePerConsumer":5,"ratePeriodInSecond":6}`,
		"delayed_delivery":          `{"active":false,"tickTime":5,"maxDeliveryDelayInMillis":0}`,
		"auto_create_topics":        `{"allowAutoTopicCreation":true,"topicType":"partitioned","defaultNumPartitions":2}`,
		"auto_create_subscriptions": `{"allowAutoSubscriptionCreation":false}`,
		"subscription_types":        `["Shared"]`,
		"old_schema_compatibility":  `"Forward"`,
		"schema_compatibility":      `"BACKWARD"`,
		"replication":               `["standalone"]`,
		"offload_policies":          `{"managedLedgerOffloadDriver":"aws-s3"}`,
		"goal":                      `"cost"`,
		"regions":                   `["default"]`,
		"cold_to":                   `"s3://bucket/prefix"`,
	}[f.Name]
}

func TestPolicies(t *testing.T) {
	t.Parallel()
	api := restAt(nodetest.Start(t).AdminURL() + "/admin/v2")
	for name, run := range map[string]func(t *testing.T, api restAt, ns, topic string){
		"every": testEveryPolicy, "copy": testNamespaceCopy, "permissions": testPermissions, "properties": testProperties,
		"refusals": testPolicyRefusals, "defaults": testDefaults, "domains": testDomains,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns, topic := "/namespaces/"+name+"/n", "/persistent/"+name+"/n/t"
			api.do(t, "PUT /tenants/"+name, `{"adminRoles": ["ops", ""]}`)
			api.reads(t, "/tenants/"+name, `{"adminRoles": ["ops"], "allowedClusters": []}`)
			api.do(t, "PUT "+ns, "")
			api.do(t, "PUT "+topic+"/partitions", `{"partitions": 2, "properties": {"a": "1"}}`)
			run(t, api, ns, topic)
			api.expect(t, http.StatusConflict, "DELETE "+ns, "")
			api.do(t, "DELETE /tenants/"+name+"?force=true", "")
			api.expect(t, http.StatusNotFound, "GET "+topic+"/partitions", "")
		})
	}
}

func testEveryPolicy(t *testing.T, api restAt, ns, topic string) {
	for _, f := range policy.Fields {
		for level, base := range []string{ns, topic} {
			if f.Paths[level] == "" {
				continue
			}
			path, query, want := "/"+f.Paths[level], "?backlogQuotaType="+f.Variant, sampleOf(f)
			api.do(t, "POST "+base+path+query, want)
			read, onTopic := path, "/"+f.Paths[policy.OnTopic]
			if f.Variant != "" {
				read, onTopic, want = path+"Map", onTopic+"Map", `{"`+f.Variant+`":`+want+`}`
			}
			api.reads(t, base+read, want)
			if f.Paths[policy.OnTopic] != "" {
				require.Contains(t, api.expect(t, http.StatusOK, "GET "+topic+onTopic+"?applied=true", ""), sampleOf(f), f.Name)
			}
			api.do(t, "DELETE "+base+path+query, "")
		}
	}
	own := restAt(strings.Replace(string(api), "/admin/v2", "/longhaul/v1/policies", 1))
	require.Contains(t, own.expect(t, http.StatusOK, "GET "+ns, ""), `"own":{}`)
	require.Contains(t, own.expect(t, http.StatusOK, "GET "+topic, ""), `"own":{}`)

	api.do(t, "GET "+ns+"/retention", "")
	api.reads(t, topic+"/retention?applied=true", `{"retentionTimeInMinutes": 10080, "retentionSizeInMB": -1}`)
	api.reads(t, ns+"/backlogQuotaMap", `{}`)
	api.reads(t, ns+"/maxTopicsPerNamespace", `0`)
	require.Equal(t, `"UNDEFINED"`, api.expect(t, http.StatusOK, "GET "+ns+"/schemaCompatibilityStrategy", ""))
	api.do(t, "POST "+topic+"/messageTTL?messageTTL=600", "")
	api.reads(t, topic+"-partition-1/messageTTL", "600")
}

// All that one namespace reports can be given to a new one.
func testNamespaceCopy(t *testing.T, api restAt, ns, _ string) {
	for _, f := range policy.Fields {
		if path := f.Paths[policy.OnNamespace]; path != "" {
			api.do(t, "PUT "+ns+"/"+path+"?backlogQuotaType="+f.Variant, sampleOf(f))
		}
	}
	api.do(t, "POST "+ns+"/permissions/bob", `["consume"]`)
	api.do(t, "POST "+ns+"/permissions/subscription/s", `["bob"]`)
	api.do(t, "PUT "+ns+"/property/k/v", "")
	all := api.expect(t, http.StatusOK, "GET "+ns, "")
	for _, f := range policy.Fields {
		if f.Listed != "" {
			require.Regexp(t, `"`+f.Listed+`":.*\Q`+sampleOf(f)+`\E`, all)
		}
	}
	api.do(t, "PUT "+ns+"2", all)
	api.reads(t, ns+"2", all)
}

func testPermissions(t *testing.T, api restAt, ns, topic string) {
	api.do(t, "POST "+ns+"/permissions/a%2Fb", `["consume"]`)
	api.do(t, "POST "+topic+"/permissions/a%2Fb", `["produce"]`)
	api.reads(t, ns+"/permissions", `{"a/b": ["consume"]}`)
	api.reads(t, topic+"/permissions", `{"a/b": ["produce", "consume"]}`)
	api.do(t, "DELETE "+ns+"/permissions/a%2Fb", "")
	api.reads(t, topic+"/permissions", `{"a/b": ["produce"]}`)
	api.do(t, "POST "+ns+"/permissions/subscription/s", `["x", "y"]`)
	api.do(t, "DELETE "+ns+"/permissions/s/x", "")
	api.reads(t, ns+"/permissions/subscription", `{"s": ["y"]}`)
}

func testProperties(t *testing.T, api restAt, ns, topic string) {
	api.do(t, "PUT "+topic+"/properties", `{"b": "2", "c": "3"}`)
	api.do(t, "DELETE "+topic+"/properties?key=c", "")
	api.reads(t, topic+"/properties", `{"a": "1", "b": "2"}`)
	api.expect(t, http.StatusPreconditionFailed, "PUT "+topic+"/properties", `{"PULSAR.SHADOW_SOURCE": "other"}`)
	api.do(t, "PUT "+ns+"/properties", `{"k": "v", "l": "w"}`)
	require.Equal(t, "v", api.expect(t, http.StatusOK, "DELETE "+ns+"/property/k", ""))
	api.reads(t, ns+"/properties", `{"l": "w"}`)
}

func testPolicyRefusals(t *testing.T, api restAt, ns, topic string) {
	api.do(t, "POST "+ns+"/maxTopicsPerNamespace", "2")
	before := api.expect(t, http.StatusOK, "GET "+ns, "")
	for _, c := range []struct {
		request, body string
		status        int
		reason        string
	}{
		{"POST " + ns + "x/messageTTL", "1", 404, `"Namespace does not exist"`},
		{"POST /namespaces/absent/n/messageTTL", "1", 404, `"Tenant does not exist"`},
		{"POST " + ns + "/maxTopicsPerNamespace", "-1", 412, `"maxTopicsPerNamespace must be 0 or more"`},
		{"POST " + ns + "/retention", "", 400, "DELETE removes it"},
		{"POST " + ns + "/retention", "7", 400, "JSON"},
		{"POST " + ns + "/backlogQuota?backlogQuotaType=other", "{}", 400, "message_age"},
		{"POST " + ns + "/permissions/bob", `["rule"]`, 400, "not a right"},
		{"POST " + ns + "/permissions/a%0Ab", `["produce"]`, 412, "control characters"},
		{"POST " + ns + "/subscriptionAuthMode", `"Prefix"`, 501, "None"},
		{"POST " + ns + "/entryFilters", `{}`, 501, "does not serve"},
		{"PUT " + ns + "2", `{"resource_group_name": "g"}`, 501, "resource_group_name"},
		{"PUT " + ns + "2", `{"topicDispatchRate": {"west": {}}}`, 501, "west"},
		{"PUT " + topic + "2", "", 412, "Exceed maximum number of topics in namespace"},
		{"POST " + topic + "2/maxProducers", "1", 404, "no such topic"},
		{"POST " + topic + "-partition-0/maxProducers", "1", 412, "a partition has"},
		{"POST " + topic + "/maxMessageSize", "99999999", 412, "the cluster's"},
		{"POST " + topic + "/replication", `["standalone", "moon"]`, 412, "not linked"},
		{"POST /brokers/configuration/zookeeperServers/x", "", 412, "non-dynamic"},
		{"POST /brokers/configuration/maxMessageSize/big", "", 412, "whole number"},
		{"POST /brokers/configuration/ownerRegions/moon", "", 412, "no region"},
		{"POST " + ns + "/allowedRegions", `["moon"]`, 412, "moon"},
		{"POST " + ns + "/coldTo", `"moon"`, 412, "moon"},
		{"POST " + ns + "/offloadPolicies", `{"managedLedgerOffloadDriver": "azureblob"}`, 412, "azureblob"},
		{"POST " + topic + "/offloadPolicies", `{"s3ManagedLedgerOffloadCredentialId": "x"}`, 412, "s3ManagedLedgerOffloadCredentialId"},
		{"GET /functions/public/default", "", 501, "Functions"},
		{"GET /clusters/moon", "", 404, "does not exist"},
	} {
		require.Contains(t, api.expect(t, c.status, c.request, c.body), c.reason)
	}
	api.reads(t, ns, before)
}

func testDefaults(t *testing.T, api restAt, _, topic string) {
	const name = "maxSubscriptionsPerTopic"
	require.Contains(t, api.expect(t, http.StatusOK, "GET /brokers/configuration/", ""), name)
	api.expect(t, http.StatusOK, "POST /brokers/configuration/"+name+"/77", "")
	api.reads(t, "/brokers/configuration/values", `{"`+name+`": "77"}`)
	api.do(t, "GET "+topic+"/"+name, "")
	api.reads(t, topic+"/"+name+"?applied=true", "77")
	api.expect(t, http.StatusOK, "DELETE /brokers/configuration/"+name, "")
	require.Contains(t, api.expect(t, http.StatusOK, "GET /brokers/configuration/runtime", ""), `"`+name+`":"0"`)
}

func testDomains(t *testing.T, api restAt, ns, topic string) {
	api.do(t, "PUT /non-"+topic[1:], "")
	api.reads(t, "/non-persistent/domains/n", `["non-persistent://domains/n/t"]`)
	api.reads(t, "/non-persistent/domains/n/partitioned", `[]`)
	api.reads(t, "/persistent/domains/n/partitioned", `["persistent://domains/n/t"]`)
	api.reads(t, ns+"/topics?mode=NON_PERSISTENT", `["non-persistent://domains/n/t"]`)
	api.reads(t, ns+"/topics", `["persistent://domains/n/t-partition-0", "persistent://domains/n/t-partition-1"]`)
}
