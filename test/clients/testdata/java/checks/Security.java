import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.client.api.Authentication;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.impl.auth.AuthenticationBasic;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;
import org.apache.pulsar.client.impl.auth.oauth2.AuthenticationFactoryOAuth2;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** TLS, each way to authenticate, and permissions. */
final class Security {
    private static final String TLS_URL = System.getenv("CHECK_TLS_URL");
    private static final String HTTPS_URL = System.getenv("CHECK_HTTPS_URL");
    private static final String ISSUER = System.getenv("CHECK_ISSUER");
    private static final String ROLE = "app";

    /** A token that is signed with the given key: secret, public-key, oidc or unknown. */
    private static String token(String key, String role, int seconds) {
        try (InputStream answer = URI.create("%s/mint?key=%s&role=%s&seconds=%d".formatted(ISSUER, key, role, seconds)).toURL().openStream()) {
            return new String(answer.readAllBytes());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static Authentication as(String role) {
        return AuthenticationFactory.token(token("secret", role, 3600));
    }

    private static PulsarClient client(Scope s, String url, Authentication credentials) throws Exception {
        return s.open(Scope.clients().serviceUrl(url).authentication(credentials).tlsTrustCertsFilePath(Scope.KEYS + "/ca.pem").enableTlsHostnameVerification(true));
    }

    private static PulsarAdmin admin(Scope s, Authentication credentials) throws Exception {
        return s.keep(PulsarAdmin.builder().serviceHttpUrl(HTTPS_URL).authentication(credentials).tlsTrustCertsFilePath(Scope.KEYS + "/ca.pem").build());
    }

    private static void grant(Scope s) throws Exception {
        s.admin.namespaces().grantPermissionOnNamespace(s.namespace, ROLE, Set.of(AuthAction.produce, AuthAction.consume));
    }

    /** Requires that the credentials give ROLE, and no more, on both TLS listeners. */
    private static void admits(Scope s, Callable<Authentication> credentials) throws Exception {
        grant(s);
        for (String url : List.of(TLS_URL, HTTPS_URL)) {
            PulsarClient client = client(s, url, credentials.call());
            try (Consumer<String> consumer = Scope.consumer(client, Schema.STRING).topic(s.topic).subscribe()) {
                client.newProducer(Schema.STRING).topic(s.topic).create().send(url);
                consumer.acknowledge(Expect.receives(consumer, List.of(url)).get(0));
            }
        }
        Expect.fails(PulsarClientException.AuthorizationException.class, () -> client(s, TLS_URL, credentials.call()).newProducer().topic("elsewhere").create());
    }

    private static void refuses(Scope s, Authentication credentials) throws Exception {
        Expect.fails(PulsarClientException.AuthenticationException.class, () -> client(s, TLS_URL, credentials).newProducer().topic(s.topic).create());
        Expect.fails(PulsarAdminException.NotAuthorizedException.class, () -> admin(s, credentials).topics().getStats(s.topic));
    }

    @Checks.Check
    static void clientCertificate(Scope s) throws Exception {
        admits(s, () -> AuthenticationFactory.TLS(Scope.KEYS + "/client.pem", Scope.KEYS + "/client-key.pem"));
    }

    @Checks.Check
    static void tokenWithSecret(Scope s) throws Exception {
        admits(s, () -> as(ROLE));
    }

    @Checks.Check
    static void tokenWithPublicKey(Scope s) throws Exception {
        admits(s, () -> AuthenticationFactory.token(token("public-key", ROLE, 3600)));
    }

    @Checks.Check
    static void openIdConnect(Scope s) throws Exception {
        admits(s, () -> AuthenticationFactoryOAuth2.clientCredentials(URI.create(ISSUER).toURL(), Path.of(Scope.KEYS, "oauth2.json").toUri().toURL(), "longhaul"));
    }

    private static Authentication basic(String password) {
        AuthenticationBasic basic = new AuthenticationBasic();
        basic.configure(Map.of("userId", ROLE, "password", password));
        return basic;
    }

    @Checks.Check
    static void password(Scope s) throws Exception {
        admits(s, () -> basic("open sesame"));
        refuses(s, basic("wrong"));
    }

    @Checks.Check
    static void badCredentials(Scope s) throws Exception {
        grant(s);
        refuses(s, new AuthenticationDisabled());
        refuses(s, AuthenticationFactory.token(token("unknown", ROLE, 3600)));
        refuses(s, AuthenticationFactory.token(token("secret", ROLE, -3600)));
    }

    @Checks.Check
    static void refreshKeepsTheConnection(Scope s) throws Exception {
        grant(s);
        for (String key : List.of("secret", "oidc")) {
            Producer<String> producer = client(s, TLS_URL, AuthenticationFactory.token(() -> token(key, ROLE, 6))).newProducer(Schema.STRING).topic(s.topic).create();
            for (String value : Scope.numbers(0, 9)) {
                producer.send(value);
                Thread.sleep(1000);
            }
            Expect.equal(0L, producer.getLastDisconnectedTimestamp());
        }
    }

    @Checks.Check
    static void expiryEndsTheConnection(Scope s) throws Exception {
        grant(s);
        Producer<byte[]> producer = client(s, TLS_URL, AuthenticationFactory.token(token("secret", ROLE, 10))).newProducer().topic(s.topic).create();
        Expect.eventually(false, producer::isConnected);
    }

    @Checks.Check
    static void permissions(Scope s) throws Exception {
        s.publish(1);
        PulsarClient client = client(s, TLS_URL, as(ROLE));
        Expect.Action produce = () -> client.newProducer(Schema.STRING).topic(s.topic).create().close();
        Expect.Action consume = () -> Scope.consumer(client, Schema.STRING).topic(s.topic).subscribe().close();
        Expect.fails(PulsarClientException.AuthorizationException.class, produce);
        s.admin.topics().grantPermission(s.topic, ROLE, Set.of(AuthAction.produce));
        Expect.equal(Map.of(ROLE, Set.of(AuthAction.produce)), s.admin.topics().getPermissions(s.topic));
        produce.run();
        Expect.fails(PulsarClientException.AuthorizationException.class, consume);
        s.admin.topics().revokePermissions(s.topic, ROLE);
        s.admin.namespaces().grantPermissionOnNamespace(s.namespace, ROLE, Set.of(AuthAction.consume));
        Expect.equal(Map.of(ROLE, Set.of(AuthAction.consume)), s.admin.namespaces().getPermissions(s.namespace));
        consume.run();
        Expect.fails(PulsarClientException.AuthorizationException.class, produce);
        s.admin.namespaces().grantPermissionOnSubscription(s.namespace, Scope.SUBSCRIPTION, Set.of("other"));
        Expect.equal(Map.of(Scope.SUBSCRIPTION, Set.of("other")), s.admin.namespaces().getPermissionOnSubscription(s.namespace));
        Expect.fails(PulsarClientException.AuthorizationException.class, consume);
        s.admin.namespaces().revokePermissionOnSubscription(s.namespace, Scope.SUBSCRIPTION, "other");
        consume.run();
        s.admin.namespaces().revokePermissionsOnNamespace(s.namespace, ROLE);
        Expect.fails(PulsarClientException.AuthorizationException.class, consume);
    }

    @Checks.Check
    static void tenantAdministrators(Scope s) throws Exception {
        s.admin.tenants().createTenant("java-owned", TenantInfo.builder().adminRoles(Set.of("owner")).allowedClusters(Set.of("standalone")).build());
        PulsarAdmin owner = admin(s, as("owner"));
        owner.namespaces().createNamespace("java-owned/app");
        client(s, TLS_URL, as("owner")).newProducer().topic("java-owned/app/orders").create().send(new byte[1]);
        Expect.equal(1L, owner.topics().getStats("java-owned/app/orders").getMsgInCounter());
        Expect.fails(PulsarAdminException.NotAuthorizedException.class, () -> owner.topics().getList(s.namespace));
        Expect.fails(PulsarAdminException.NotAuthorizedException.class, () -> owner.tenants().getTenants());
    }
}
