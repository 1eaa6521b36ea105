// Package dropin stands in for envoyproxy/ratelimit: its environment, its
// endpoints, its statistics and its xDS feed, translated onto daemon.Settings.
package dropin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// TelltaleVariable names a variable that is set for envoyproxy/ratelimit, or is empty.
// That program finds no rules unless one of the last three is set.
func TelltaleVariable() string {
	for _, name := range []string{"RUNTIME_ROOT", "REDIS_URL", "RUNTIME_SUBDIRECTORY", "RUNTIME_WATCH_ROOT", "CONFIG_TYPE"} {
		if os.Getenv(name) != "" {
			return name
		}
	}
	return ""
}

// environment reads variables, and notes those that are wrong and those that were read.
type environment struct {
	values   map[string]string
	read     map[string]bool
	problems []error
	warnings []string
}

func newEnvironment(assignments []string) *environment {
	e := &environment{values: map[string]string{}, read: map[string]bool{}}
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		e.values[name] = value
	}
	return e
}

func (e *environment) text(name, fallback string) string {
	e.read[name] = true
	return cmp.Or(e.values[name], fallback)
}

func (e *environment) fail(format string, args ...any) {
	e.problems = append(e.problems, fmt.Errorf(format, args...))
}

// warn notes a mistake that envoyproxy/ratelimit passes over, and that must therefore not stop the start.
func (e *environment) warn(format string, args ...any) {
	e.warnings = append(e.warnings, fmt.Sprintf(format, args...))
}

func (e *environment) err() error { return errors.Join(e.problems...) }

func parsed[T any](e *environment, name, fallback, wanted string, parse func(string) (T, error)) T {
	value, err := parse(e.text(name, fallback))
	if err != nil {
		e.fail("%s must be %s, not %q", name, wanted, e.values[name])
	}
	return value
}

func (e *environment) flag(name string, fallback bool) bool {
	return parsed(e, name, strconv.FormatBool(fallback), "true or false", strconv.ParseBool)
}

func (e *environment) duration(name, fallback string) time.Duration {
	return parsed(e, name, fallback, "a duration such as 10s", time.ParseDuration)
}

func (e *environment) number(name, fallback string) float64 {
	return parsed(e, name, fallback, "a number", func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
}

func (e *environment) whole(name, fallback string) int {
	return parsed(e, name, fallback, "a whole number", strconv.Atoi)
}

func (e *environment) choice(name string, choices ...string) string {
	value := strings.ToLower(e.text(name, choices[0]))
	if !slices.Contains(choices, value) {
		e.fail("%s=%s is not supported; use %s", name, e.values[name], strings.Join(choices, " or "))
	}
	return value
}

// pairs reads "a:1,b:2" with the given separator in place of the colon.
func (e *environment) pairs(name, separator string) map[string]string {
	all := map[string]string{}
	for pair := range strings.SplitSeq(e.text(name, ""), ",") {
		if key, value, ok := strings.Cut(pair, separator); ok {
			all[strings.TrimSpace(key)] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			e.warn("%s has an item that is not key%svalue, which is left out", name, separator)
		}
	}
	return all
}

// tuning begins the names of the settings that someone may expect drop-in mode to read.
var tuning = []string{
	"REDIS_POOL_", "REDIS_PIPELINE_", "REDIS_CLUSTER_PIPELINE_", "REDIS_PERSECOND", "REDIS_TIMEOUT", "REDIS_STARTUP_",
	"LOCAL_CACHE_SIZE_IN_BYTES", "EXPIRATION_JITTER_MAX_SECONDS", "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT",
	"RUNTIME_IGNOREDOTFILES", "MERGE_DOMAIN_CONFIG", "XDS_CLIENT_BACKOFF_",
	"CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", "DOG_STATSD_MOGRIFIER_",
	"ENABLE_NEGATIVE_HITS", "USE_CALENDAR_MONTH_RATE_LIMIT", "MEMCACHE_", "GRPC_SERVER_TLS_CA_CERT", "RATELIMITD_REDIS", "RATELIMITD_RULES", "RATELIMITD_XDS",
}

// ignored lists the settings that are set and have no effect here.
func (e *environment) ignored() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.values)), func(name string) bool {
		return e.read[name] || !slices.ContainsFunc(tuning, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}
