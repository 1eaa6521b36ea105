package conn

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// endpoint is a parsed Redis URL.
type endpoint struct {
	// name holds no password, so it is safe to log.
	name     string
	seeds    []string
	node     redis.Options
	sentinel *redis.FailoverOptions
}

// poolSize is far more than is ever open. After that many failed dials in a
// row, go-redis tries only once a second, which would slow recovery.
const poolSize = 4096

func parseEndpoint(options Options) (endpoint, error) {
	address, err := url.Parse(options.URL)
	// The parser's own messages quote the URL, and so the password.
	if err != nil || address.Opaque != "" || address.Fragment != "" || strings.Contains(address.Path+address.RawQuery, "@") {
		return endpoint{}, errors.New("the Redis URL is malformed: write redis://[user:password@]host:port, percent-encoding any of @ / ? # % in the password")
	}
	var e endpoint
	query := address.Query()
	if query.Has("master_name") {
		e.sentinel, err = redis.ParseFailoverURL(options.URL)
		if err != nil {
			return endpoint{}, fmt.Errorf("the Redis URL: %w", err)
		}
		e.name = e.sentinel.MasterName
		e.node = redis.Options{Username: e.sentinel.Username, Password: e.sentinel.Password, TLSConfig: e.sentinel.TLSConfig}
	} else {
		seeds := query["addr"]
		query.Del("addr")
		address.RawQuery = query.Encode()
		node, err := redis.ParseURL(address.String())
		if err != nil {
			return endpoint{}, fmt.Errorf("the Redis URL: %w", err)
		}
		e.name = node.Addr
		e.node = *node
		e.seeds = append([]string{node.Addr}, seeds...)
	}
	err = e.configure(options)
	return e, err
}

// configure turns off every retry, since a resent script would charge twice.
func (e *endpoint) configure(options Options) error {
	n := &e.node
	n.MaxRetries, n.DialerRetries = -1, 1
	n.DialTimeout, n.ReadTimeout, n.WriteTimeout = options.Timeout, options.Timeout, options.Timeout
	n.ContextTimeoutEnabled = true
	n.PoolSize, n.MaxIdleConns, n.PipelinePoolSize = poolSize, 32, -1
	n.Protocol, n.DisableIdentity = 2, true
	n.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if options.TLS != nil {
		if n.TLSConfig == nil {
			return errors.New("certificates are set for Redis, but its URL is not rediss://")
		}
		fromURL := n.TLSConfig
		n.TLSConfig = options.TLS.Clone()
		n.TLSConfig.ServerName = fromURL.ServerName
		n.TLSConfig.InsecureSkipVerify = n.TLSConfig.InsecureSkipVerify || fromURL.InsecureSkipVerify
	}
	if options.PasswordFile == "" {
		return nil
	}
	username := n.Username
	n.CredentialsProviderContext = func(context.Context) (string, string, error) {
		password, err := os.ReadFile(options.PasswordFile)
		return username, strings.TrimRight(string(password), "\r\n"), err
	}
	_, _, err := n.CredentialsProviderContext(context.Background())
	return err
}

func (e *endpoint) nodeClient(addr string) *redis.Client {
	options := e.node
	options.Addr = addr
	return redis.NewClient(&options)
}

func (e *endpoint) sentinelClient() *redis.Client {
	options, n := *e.sentinel, &e.node
	options.TLSConfig, options.CredentialsProviderContext = n.TLSConfig, n.CredentialsProviderContext
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = n.MaxRetries, n.DialerRetries, true
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = n.DialTimeout, n.ReadTimeout, n.WriteTimeout
	options.PoolSize, options.MaxIdleConns, options.PipelinePoolSize = n.PoolSize, n.MaxIdleConns, n.PipelinePoolSize
	options.Protocol, options.DisableIdentity = n.Protocol, true
	return redis.NewFailoverClient(&options)
}
