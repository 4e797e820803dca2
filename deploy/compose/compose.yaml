# Agents on a closed network, whose only way out is the gateway. docs/deploy.md has the commands.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *confined
    image: egressd
    pull_policy: never
    restart: unless-stopped
    # Open exchanges get 30 seconds, and sinks 3 more.
    stop_grace_period: 45s
    sysctls:
      net.ipv4.ip_forward: 0
      net.ipv4.ip_unprivileged_port_start: 0
      # Agents cannot find its outside address, where the console is.
      net.ipv4.conf.all.arp_ignore: 1
    volumes:
      # The whole folder, since a mount of one file does not follow an editor that replaces it.
      - ./policy:/etc/egressd:ro
      - state:/var/lib/egressd
    ports: ["127.0.0.1:9128:9128"]
    networks:
      agents: { ipv4_address: 10.231.28.2 }
      outside: { ipv4_address: 10.231.29.2 }

  agent:
    <<: *confined
    image: ${AGENT_IMAGE:?name the agent's image in AGENT_IMAGE}
    depends_on: [gateway]
    user: "65534:65534"
    tmpfs: ["/tmp:size=512m"]
    mem_limit: 2g
    pids_limit: 512
    networks: [agents]
    # Before version 26, Docker would pass its lookups on to the host's resolver.
    dns: [10.231.28.2]
    volumes:
      - { type: bind, source: ./ca.pem, target: /etc/egressd-ca.pem, read_only: true }
    environment:
      HOME: /tmp
      HTTP_PROXY: &proxy http://10.231.28.2:3128
      HTTPS_PROXY: *proxy
      http_proxy: *proxy
      https_proxy: *proxy
      SSL_CERT_FILE: &ca /etc/egressd-ca.pem
      CURL_CA_BUNDLE: *ca
      GIT_SSL_CAINFO: *ca
      NODE_EXTRA_CA_CERTS: *ca
      REQUESTS_CA_BUNDLE: *ca

networks:
  agents:
    internal: true
    driver_opts:
      # Otherwise the host has an address on it, where all its services answer.
      com.docker.network.bridge.inhibit_ipv4: "true"
      # For a rule in the host's firewall, since the host would still hear broadcasts.
      com.docker.network.bridge.name: egressd-agents
    ipam:
      config: [{ subnet: 10.231.28.0/24, ip_range: 10.231.28.128/25 }]
  outside:
    ipam:
      config: [{ subnet: 10.231.29.0/24, ip_range: 10.231.29.128/25 }]

volumes:
  state:
