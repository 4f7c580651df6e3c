# Prometheus alert rules. If one Prometheus scrapes several hubs, add the label that tells them apart to each `by`.
groups:
  - name: fleetcast
    rules:
      - alert: FleetcastDown
        expr: absent(fleetcast_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Fleetcast manager is being scraped."
      - alert: FleetcastNoLeader
        expr: max by (hub_namespace) (fleetcast_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No manager writes for {{ $labels.hub_namespace }}. Look for its Lease in the managers' logs."
      - alert: FleetcastSeveralLeaders
        expr: sum by (hub_namespace) (fleetcast_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Several managers write for {{ $labels.hub_namespace }}. One runs with --leader-elect=false."
      - alert: FleetcastLeaseFailures
        expr: increase(fleetcast_lease_failures_total[5m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to take or renew Leases."
      - alert: FleetcastLockedOut
        expr: fleetcast_hub_locked_out == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The hub refuses the credentials of {{ $labels.instance }}. Its log has the hub's answer."
      - alert: FleetcastMemberDown
        expr: max by (hub_namespace, cluster) (fleetcast_member_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The member {{ $labels.hub_namespace }}/{{ $labels.cluster }} cannot be used. Its Ready condition says why."
      - alert: FleetcastWorksFailing
        expr: max by (hub_namespace, cluster) (fleetcast_work_states{state="failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Works fail on {{ $labels.hub_namespace }}/{{ $labels.cluster }}. Run fleetcast status."
      - alert: FleetcastWorksNotSettling
        expr: max by (hub_namespace, cluster, state) (fleetcast_work_states{state=~"progressing|deleting"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hub_namespace }}/{{ $labels.cluster }} has had Works {{ $labels.state }} for an hour."
      - alert: FleetcastRolloutStopped
        expr: max by (hub_namespace, workset) (fleetcast_rollout_stopped) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.hub_namespace }}/{{ $labels.workset }} has stopped. Run fleetcast status."
      - alert: FleetcastWorksWithoutMember
        expr: max by (hub_namespace) (fleetcast_works_without_member) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Works in {{ $labels.hub_namespace }} name a member that is not registered."
      - alert: FleetcastBacklog
        expr: max by (hub_namespace, cluster) (fleetcast_pending_messages) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The actors of {{ $labels.hub_namespace }}/{{ $labels.cluster }} do not keep up."
      - alert: FleetcastThrottled
        expr: rate(fleetcast_throttled_requests_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.target }} API server keeps answering {{ $labels.instance }} with 429."
      - alert: FleetcastActorPanics
        expr: increase(fleetcast_actor_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.actor }} actor panicked in {{ $labels.instance }}. That is a bug, and the log has it."
      - alert: FleetcastDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) fleetcast_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its file descriptors."
