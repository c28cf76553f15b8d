# One cluster in three regions, with TLS and tokens, published on this machine's loopback.
#
#   docker compose up --build --detach --wait
#   docker compose exec east longhaul status
name: longhaul

x-container: &container
  image: longhaul
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  command:
    - node
    - --secure
    - --cluster=longhaul
    - --init
    - --peers=east:7650,central:7650,west:7650
    - --join-secret=/keys/join.key
    - --advertise=localhost
    - --memory=256MiB
  depends_on:
    keys: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, longhaul, node, ready]
    interval: 5s
    start_period: 1m
  restart: unless-stopped
  stop_grace_period: 45s

# These make `docker compose exec NODE longhaul ...` act as the superuser.
x-client: &client
  LONGHAUL_TOKEN: file:/data/secure/admin.jwt
  LONGHAUL_TLS_CA: /data/secure/authority.pem

services:
  keys:
    <<: *container
    build: ../..
    command: [token, secret, --keep, /keys/join.key]
    network_mode: none
    volumes: ["keys:/keys"]

  east:
    <<: *node
    environment:
      <<: *client
      LONGHAUL_NAME: east-1
      LONGHAUL_REGION: east
      LONGHAUL_ADVERTISE_PEER: east
      LONGHAUL_TLS_LISTEN: 0.0.0.0:6651
      LONGHAUL_HTTPS_LISTEN: 0.0.0.0:8443
      LONGHAUL_URL: https://localhost:8443
    ports: ["127.0.0.1:6651:6651", "127.0.0.1:8443:8443"]
    volumes: ["east:/data", "keys:/keys:ro"]

  central:
    <<: *node
    environment:
      <<: *client
      LONGHAUL_NAME: central-1
      LONGHAUL_REGION: central
      LONGHAUL_ADVERTISE_PEER: central
      LONGHAUL_TLS_LISTEN: 0.0.0.0:6652
      LONGHAUL_HTTPS_LISTEN: 0.0.0.0:8444
      LONGHAUL_URL: https://localhost:8444
    ports: ["127.0.0.1:6652:6652", "127.0.0.1:8444:8444"]
    volumes: ["central:/data", "keys:/keys:ro"]

  west:
    <<: *node
    environment:
      <<: *client
      LONGHAUL_NAME: west-1
      LONGHAUL_REGION: west
      LONGHAUL_ADVERTISE_PEER: west
      LONGHAUL_TLS_LISTEN: 0.0.0.0:6653
      LONGHAUL_HTTPS_LISTEN: 0.0.0.0:8445
      LONGHAUL_URL: https://localhost:8445
    ports: ["127.0.0.1:6653:6653", "127.0.0.1:8445:8445"]
    volumes: ["west:/data", "keys:/keys:ro"]

volumes:
  keys:
  east:
  central:
  west:
