<!-- Lists the jars of Pulsar's broker. The benchmark sets pulsar.version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>longhaul.bench</groupId>
  <artifactId>pulsar-peer</artifactId>
  <version>1</version>
  <dependencyManagement>
    <dependencies>
      <!-- Gives every library the version that Pulsar is released with. -->
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
  </dependencies>
</project>
