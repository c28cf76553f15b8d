import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;

/** Runs the checks of the official Java client. ../../../doc.go describes the settings and the report. */
public final class Checks {
    /** Marks a static method that takes a Scope as a check. */
    @Retention(RetentionPolicy.RUNTIME)
    @interface Check {}

    private static final int THREADS = 12;

    public static void main(String[] args) throws Exception {
        List<Class<?>> areas = new ArrayList<>(List.of(
                Policing.class, Producing.class, Consuming.class, Reading.class, Topology.class, Schemas.class, Transactions.class));
        if (Scope.KEYS != null) {
            areas.addAll(List.of(Security.class, AdminCluster.class, AdminPolicies.class, AdminTopics.class));
        }
        Pattern wanted = Pattern.compile(args[0]);
        Map<String, Method> checks = new TreeMap<>();
        for (Class<?> area : areas) {
            for (Method method : area.getDeclaredMethods()) {
                String name = area.getName() + "." + method.getName();
                if (method.isAnnotationPresent(Check.class) && wanted.matcher(name).find()) {
                    checks.put(name, method);
                    System.out.println("plan " + name);
                }
            }
        }
        ExecutorService pool = Executors.newFixedThreadPool(THREADS);
        checks.forEach((name, method) -> pool.execute(() -> System.out.println(run(name, method))));
        pool.shutdown();
        pool.awaitTermination(1, TimeUnit.HOURS);
        System.exit(0);
    }

    private static String run(String name, Method method) {
        try (Scope scope = new Scope("java-" + name.replace('.', '-'))) {
            method.invoke(null, scope);
            return "pass " + name;
        } catch (Exception e) {
            StringWriter trace = new StringWriter();
            (e instanceof InvocationTargetException ? e.getCause() : e).printStackTrace(new PrintWriter(trace));
            String ours = trace.toString().replaceAll("(?m)^\\s+at (java\\.base|org\\.apache).*\\R", "");
            return "fail " + name + " " + Base64.getEncoder().encodeToString(ours.getBytes(UTF_8));
        }
    }
}
