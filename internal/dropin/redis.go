package dropin

import (
	"net/url"
	"path/filepath"
	"strings"

	"github.com/ratelimitd/ratelimitd/internal/certs"
	"github.com/ratelimitd/ratelimitd/internal/store/redis"
)

func credentials(auth string) *url.Userinfo {
	if auth == "" {
		return nil
	}
	if user, password, named := strings.Cut(auth, ":"); named {
		return url.UserPassword(user, password)
	}
	return url.UserPassword("", auth)
}

func (e *environment) redis(options *redis.Options) {
	kind := e.choice("REDIS_TYPE", "single", "cluster", "sentinel")
	hosts := strings.Split(strings.ReplaceAll(e.text("REDIS_URL", "/var/run/nutcracker/ratelimit.sock"), " ", ""), ",")
	address, query := &url.URL{Scheme: "redis", User: credentials(e.text("REDIS_AUTH", ""))}, url.Values{}
	if kind == "sentinel" {
		if len(hosts) < 2 {
			e.fail("with REDIS_TYPE=sentinel, REDIS_URL is the master's name and then the sentinels: name,host:port")
			return
		}
		password, _ := address.User.Password()
		query = url.Values{"master_name": hosts[:1], "username": {address.User.Username()}, "password": {password}}
		address.User, hosts = credentials(e.text("REDIS_SENTINEL_AUTH", "")), hosts[1:]
	}
	address.Host, query["addr"] = hosts[0], hosts[1:]
	if whole, err := url.Parse(hosts[0]); err == nil && strings.HasPrefix(hosts[0], "redis://") {
		if address.Host, address.Path = whole.Host, whole.Path; whole.User != nil {
			address.User = whole.User
		}
	} else if kind == "single" && e.text("REDIS_SOCKET_TYPE", "unix") == "unix" {
		if address.Scheme, address.Host, address.Path = "unix", "", hosts[0]; !filepath.IsAbs(hosts[0]) {
			e.fail("REDIS_URL is not a socket's whole path; for host:port, set REDIS_SOCKET_TYPE=tcp")
		}
	}
	if e.flag("REDIS_TLS", false) {
		files := certs.Files{Cert: e.text("REDIS_TLS_CLIENT_CERT", ""), Key: e.text("REDIS_TLS_CLIENT_KEY", ""), CA: e.text("REDIS_TLS_CACERT", "")}
		config, err := files.Client()
		if err != nil {
			e.fail("REDIS_TLS: %w", err)
			return
		}
		config.InsecureSkipVerify = e.flag("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", false)
		address.Scheme, options.TLS = "rediss", config
	}
	address.RawQuery = query.Encode()
	options.URL = address.String()
	options.Prefix = strings.NewReplacer("{", "(", "}", ")").Replace(e.text("CACHE_KEY_PREFIX", "")) + options.Prefix
}
