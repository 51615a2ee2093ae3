# Runs `dualvad watch` beside Frigate, on the folder into which Frigate records. See docs/watch.md.
# Put site.yaml in ./config, and FRIGATE_MEDIA, DUALVAD_API_KEY and the site's addresses in ./.env.
services:
  dualvad:
    build:
      context: ..
      dockerfile: cluster/Dockerfile
    command: dualvad watch --config /config/site.yaml --out /runs/site --port 8080 --host 0.0.0.0
    # It collects the workers that have ended, and passes the signal to stop on.
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    shm_size: 2gb
    env_file: .env
    environment:
      DUALVAD_API_KEY: ${DUALVAD_API_KEY:?the review app needs a key}
    ports:
      - 8080:8080
    volumes:
      - ${FRIGATE_MEDIA:?the folder that Frigate mounts as /media/frigate}:/media/frigate:ro
      # A file that is mounted by itself would not follow an editor that saves by renaming.
      - ./config:/config:ro
      - runs:/runs
      - models:/root/.cache
    healthcheck:
      test: [CMD, dualvad, status, /runs/site]
      interval: 1m
      start_period: 10m

volumes:
  runs:
  models:
