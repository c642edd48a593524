# respguard in front of a Redis that only it can reach. From a checkout:
#   RESPGUARD_ADMIN_TOKEN=choose-one docker compose -f deploy/compose.yml up --build
#   redis-cli -p 6380 ping
# The dashboard is at http://127.0.0.1:9380/, with that token as the password.
name: respguard

services:
  redis:
    image: redis:8
    command: [redis-server, --lazyfree-lazy-server-del, "yes", --lazyfree-lazy-expire, "yes", --lazyfree-lazy-eviction, "yes"]
    networks: [backend]

  respguard:
    build: ..
    image: respguard:local
    environment:
      RESPGUARD_UPSTREAM: redis:6379
      RESPGUARD_MODE: ${RESPGUARD_MODE:-}
      RESPGUARD_ADMIN_TOKEN: ${RESPGUARD_ADMIN_TOKEN:?choose a password for the dashboard}
    # For a policy of your own, mount the directory that holds respguard.yml. A file mounted
    # alone stays as it was when an editor replaces it.
    # volumes: [./policy:/etc/respguard:ro]
    ports:
      - 127.0.0.1:6380:6380
      - 127.0.0.1:9380:9380
    networks: [default, backend]
    depends_on: [redis]
    restart: unless-stopped
    stop_grace_period: 15s # longer than timeouts.shutdown
    read_only: true
    cap_drop: [ALL]
    ulimits:
      nofile: 131072

networks:
  backend:
    internal: true
