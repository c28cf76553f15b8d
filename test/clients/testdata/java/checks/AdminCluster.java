import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.admin.Brokers;
import org.apache.pulsar.client.admin.Clusters;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.admin.Tenants;
import org.apache.pulsar.common.policies.data.ClusterData;
import org.apache.pulsar.common.policies.data.Policies;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.SubscriptionAuthMode;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** PulsarAdmin on brokers, clusters, tenants and namespaces. */
final class AdminCluster {
    static final String CLUSTER = "standalone";

    @Checks.Check
    static void brokers(Scope s) throws Exception {
        Brokers brokers = s.admin.brokers();
        brokers.healthcheck();
        Expect.that(!brokers.getVersion().isBlank(), "there is a version");
        Expect.equal(List.of(brokers.getLeaderBroker().getBrokerId()), brokers.getActiveBrokers());
        Expect.equal(brokers.getActiveBrokers(), brokers.getActiveBrokers(CLUSTER));
    }

    @Checks.Check
    static void configuration(Scope s) throws Exception {
        Brokers brokers = s.admin.brokers();
        String name = "maxUnackedMessagesPerSubscription";
        Expect.that(brokers.getDynamicConfigurationNames().contains(name), name + " can be set");
        brokers.updateDynamicConfiguration(name, "123456");
        Expect.equal("123456", brokers.getAllDynamicConfigurations().get(name));
        Expect.equal("123456", brokers.getRuntimeConfigurations().get(name));
        brokers.deleteDynamicConfiguration(name);
        Expect.equal(null, brokers.getAllDynamicConfigurations().get(name));
    }

    @Checks.Check
    static void clusters(Scope s) throws Exception {
        Expect.equal(List.of(CLUSTER), s.admin.clusters().getClusters());
        Expect.equal(Scope.SERVICE_URL, s.admin.clusters().getCluster(CLUSTER).getBrokerServiceUrl());
        Expect.fails(PulsarAdminException.NotFoundException.class, () -> s.admin.clusters().getCluster("nowhere"));
        Expect.fails(PulsarAdminException.ConflictException.class, () -> s.admin.clusters().createCluster(CLUSTER, s.admin.clusters().getCluster(CLUSTER)));

        // Without a service URL the node has nothing to pair with.
        Clusters clusters = s.admin.clusters();
        clusters.createCluster("far", ClusterData.builder().build());
        clusters.updateCluster("far", ClusterData.builder().listenerName("inner").build());
        Expect.equal("inner", clusters.getCluster("far").getListenerName());
        clusters.updatePeerClusterNames("far", new LinkedHashSet<>(List.of(CLUSTER)));
        Expect.equal(Set.of(CLUSTER), clusters.getPeerClusterNames("far"));
        clusters.deleteCluster("far");
        Expect.equal(List.of(CLUSTER), clusters.getClusters());
        s.admin.namespaces().setNamespaceAllowedClusters(s.namespace, Set.of(CLUSTER));
        Expect.equal(List.of(CLUSTER), s.admin.namespaces().getNamespaceAllowedClusters(s.namespace));
    }

    @Checks.Check
    static void tenants(Scope s) throws Exception {
        Tenants tenants = s.admin.tenants();
        TenantInfo info = TenantInfo.builder().adminRoles(Set.of("a")).allowedClusters(Set.of(CLUSTER)).build();
        tenants.createTenant("acme", info);
        Expect.fails(PulsarAdminException.ConflictException.class, () -> tenants.createTenant("acme", info));
        Expect.equal(info, tenants.getTenantInfo("acme"));
        Expect.that(tenants.getTenants().contains("acme"), "the tenant is listed");
        tenants.updateTenant("acme", TenantInfo.builder().adminRoles(Set.of("b")).allowedClusters(Set.of(CLUSTER)).build());
        Expect.equal(Set.of("b"), tenants.getTenantInfo("acme").getAdminRoles());

        s.admin.namespaces().createNamespace("acme/app", Set.of(CLUSTER));
        s.admin.namespaces().createNamespace("acme/bundled", 4);
        Expect.equal(List.of("acme/app", "acme/bundled"), s.admin.namespaces().getNamespaces("acme"));
        Expect.fails(PulsarAdminException.ConflictException.class, () -> tenants.deleteTenant("acme"));
        s.admin.topics().createNonPartitionedTopic("acme/app/orders");
        Expect.fails(PulsarAdminException.ConflictException.class, () -> s.admin.namespaces().deleteNamespace("acme/app"));
        s.admin.namespaces().deleteNamespace("acme/app", true);
        s.admin.namespaces().deleteNamespace("acme/bundled");
        tenants.deleteTenant("acme");
        Expect.fails(PulsarAdminException.NotFoundException.class, () -> tenants.getTenantInfo("acme"));
    }

    @Checks.Check
    static void namespaces(Scope s) throws Exception {
        Namespaces namespaces = s.admin.namespaces();
        namespaces.setNamespaceReplicationClusters(s.namespace, Set.of(CLUSTER), false);
        Expect.equal(List.of(CLUSTER), namespaces.getNamespaceReplicationClusters(s.namespace));
        namespaces.setRetention(s.namespace, new RetentionPolicies(60, 100));
        namespaces.setNamespaceMessageTTL(s.namespace, 600);
        Expect.equal(1, namespaces.getBundles(s.namespace).getNumBundles());
        namespaces.setSubscriptionAuthMode(s.namespace, SubscriptionAuthMode.None);
        Expect.equal(SubscriptionAuthMode.None, namespaces.getSubscriptionAuthMode(s.namespace));
        Policies policies = namespaces.getPolicies(s.namespace);
        Expect.equal(List.of(Set.of(CLUSTER), new RetentionPolicies(60, 100), 600),
                List.of(policies.replication_clusters, policies.retention_policies, policies.message_ttl_in_seconds));
        namespaces.createNamespace(s.namespace + "-copy", policies);
        Expect.equal(policies, namespaces.getPolicies(s.namespace + "-copy"));
    }

    @Checks.Check
    static void namespaceProperties(Scope s) throws Exception {
        Namespaces namespaces = s.admin.namespaces();
        namespaces.setProperties(s.namespace, Map.of("a", "1", "b", "2"));
        namespaces.setProperty(s.namespace, "c", "3");
        Expect.equal("3", namespaces.getProperty(s.namespace, "c"));
        Expect.equal("1", namespaces.removeProperty(s.namespace, "a"));
        Expect.equal(Map.of("b", "2", "c", "3"), namespaces.getProperties(s.namespace));
        namespaces.clearProperties(s.namespace);
        Expect.equal(Map.of(), namespaces.getProperties(s.namespace));
    }

    @Checks.Check
    static void wholeNamespace(Scope s) throws Exception {
        Namespaces namespaces = s.admin.namespaces();
        s.createSubscription();
        s.publish(2);
        namespaces.unload(s.namespace);
        Expect.equal(2L, s.backlog());
        namespaces.clearNamespaceBacklog(s.namespace);
        Expect.equal(0L, s.backlog());
        s.publish(2);
        namespaces.clearNamespaceBacklogForSubscription(s.namespace, Scope.SUBSCRIPTION);
        Expect.equal(0L, s.backlog());
        namespaces.unsubscribeNamespace(s.namespace, Scope.SUBSCRIPTION);
        Expect.equal(List.of(), s.admin.topics().getSubscriptions(s.topic));
    }

    @Checks.Check
    static void whatIsLeftOutSaysSo(Scope s) {
        List<Expect.Action> calls = List.of(
                () -> s.admin.functions().getFunctions("public", "default"),
                () -> s.admin.sinks().listSinks("public", "default"),
                () -> s.admin.sources().listSources("public", "default"),
                () -> s.admin.packages().listPackages("function", "public/default"));
        for (Expect.Action call : calls) {
            Expect.equal(501, Expect.fails(PulsarAdminException.class, call).getStatusCode());
        }
    }
}
