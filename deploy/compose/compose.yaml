# A trial department on one machine. docs/deployment.md has the steps. Every port is published on loopback only.
name: cadnode

services:
  cadnode:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      postgres: {condition: service_healthy}
    secrets: [database_password]
    volumes: ["data:/data", "./cadnode.toml:/etc/cadnode.toml:ro"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: cadnode, POSTGRES_PASSWORD_FILE: /run/secrets/database_password}
    secrets: [database_password]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, cadnode], interval: 5s, retries: 12}

  orthanc:
    image: orthancteam/orthanc:25.6.4
    restart: unless-stopped
    ports: ["127.0.0.1:4242:4242"]
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      ORTHANC__DICOM_AET: PACS
      ORTHANC__AUTHENTICATION_ENABLED: "false" # its HTTP port is reached only through the proxy, which asks
      ORTHANC__DICOM_MODALITIES: '{"cadnode": ["CADNODE", "cadnode", 11112]}'
      ORTHANC__LUA_SCRIPTS: '["/etc/orthanc/route.lua"]'
    volumes: ["archive:/var/lib/orthanc/db", "./route.lua:/etc/orthanc/route.lua:ro"]
    networks:
      default: {ipv4_address: 172.30.42.10}

  ohif:
    image: ohif/app:v3.13.2
    restart: unless-stopped
    environment:
      APP_CONFIG: >-
        window.config = {extensions: [], modes: [], showStudyList: true, defaultDataSourceName: "orthanc",
        dataSources: [{namespace: "@ohif/extension-default.dataSourcesModule.dicomweb", sourceName: "orthanc",
        configuration: {name: "orthanc", qidoRoot: "/dicom-web", wadoRoot: "/dicom-web", enableStudyLazyLoad: false,
        imageRendering: "wadors", thumbnailRendering: "wadors", omitQuotationForMultipartRequest: true}}]};

  proxy:
    image: caddy:2.10
    restart: unless-stopped
    ports: ["127.0.0.1:8443:8443", "127.0.0.1:3443:3443"]
    secrets: [viewer_login]
    volumes: ["proxy:/data", "./Caddyfile:/etc/caddy/Caddyfile:ro"]
    networks:
      default: {ipv4_address: 172.30.42.11}

networks:
  default:
    ipam:
      config: [{subnet: 172.30.42.0/24, ip_range: 172.30.42.128/25}]

secrets:
  database_password: {file: ./secrets/database_password}
  viewer_login: {file: ./secrets/viewer_login}

volumes: {data: {}, database: {}, archive: {}, proxy: {}}
