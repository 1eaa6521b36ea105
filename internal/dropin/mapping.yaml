# The series that envoyproxy/ratelimit makes of its statistics by default, in statsd_exporter's format.
# Every dot of a name starts a new label, also one in a key or a value. Levels below key2 are summed.
defaults:
  match_type: regex
mappings:
  - match: '^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)\.(total_hits|within_limit|near_limit|over_limit|shadow_mode)$'
    name: ratelimit_service_rate_limit_$3
    labels: {domain: $1, key1: $2}
  - match: '^ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)\.([^.]*)\.(?:.*\.)?(total_hits|within_limit|near_limit|over_limit|shadow_mode)$'
    name: ratelimit_service_rate_limit_$4
    labels: {domain: $1, key1: $2, key2: $3}
  - match: '^ratelimit\.service\.call\.should_rate_limit\.(\w+)$'
    name: ratelimit_service_should_rate_limit_error
    labels: {err_type: $1}
  - match: '^ratelimit_server\.(\w+)\.total_requests$'
    name: ratelimit_service_total_requests
    labels: {grpc_method: $1}
  - match: '^ratelimit_server\.(\w+)\.response_time$'
    name: ratelimit_service_response_time_seconds
    labels: {grpc_method: $1}
    observer_type: histogram
    scale: 0.001
