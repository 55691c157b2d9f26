# Example Prometheus rules, for a scrape job named cadnode on the console's /metrics.
groups:
  - name: cadnode
    rules:
      - alert: CadnodeNotReady
        expr: up{job="cadnode"} == 0 or cadnode_ready == 0
        for: 3m
        annotations: {summary: "A role is not running, the disk is full, a destination fails, all associations are in use, or the database or console is down."}
      - alert: CadnodeFailures
        expr: cadnode_failures > 0
        for: 15m
        annotations: {summary: "{{ $value }} failures wait for attention. See cadnode status."}
      - alert: CadnodeFallsBehind
        expr: cadnode_oldest_unreported_seconds > 900
        for: 5m
        annotations: {summary: "A study has waited 15 minutes for its report."}
      - alert: CadnodeDestinationDown
        expr: cadnode_oldest_owed_seconds > 900
        for: 5m
        annotations: {summary: "{{ $labels.destination }} has had pending deliveries for 15 minutes."}
      - alert: CadnodeDiskFills
        expr: predict_linear(cadnode_disk_free_bytes[1d], 3 * 86400) < 2e9
        for: 1h
        annotations: {summary: "At this rate the data directory is full within three days."}
