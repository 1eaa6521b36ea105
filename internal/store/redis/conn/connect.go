package conn

import (
	"cmp"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// mode is the kind of server, as HELLO names it.
type mode string

const (
	standaloneMode mode = "standalone"
	clusterMode    mode = "cluster"
	sentinelMode   mode = "sentinel"
)

// connect finds out what kind of Redis this is, checks that it lets us write, and sets the layout.
func (p *Pool) connect(ctx context.Context) error {
	client, kind, err := p.dialAny(ctx)
	if err != nil {
		return err
	}
	// In a cluster the answer may be a redirect, but permissions are checked before that.
	if _, err := probe(ctx, client, p.options.ProbeKey(0)); isRefusal(err) {
		return errors.Join(err, client.Close())
	}
	if kind == clusterMode {
		err = p.readLayoutFrom(ctx, client)
		_ = client.Close()
	} else {
		p.setSingleLayout(client)
	}
	if err != nil {
		return err
	}
	for _, s := range p.layout.Load().primaries {
		p.warnOfEviction(ctx, s)
	}
	p.options.Logger.Info("connected to Redis", "redis", p.endpoint.name, "mode", string(kind))
	return nil
}

// dialAny returns a client of the first seed that answers.
func (p *Pool) dialAny(ctx context.Context) (*redis.Client, mode, error) {
	if p.endpoint.sentinel != nil {
		client := p.endpoint.sentinelClient()
		if err := client.Ping(ctx).Err(); err != nil {
			return nil, "", errors.Join(err, client.Close())
		}
		return client, sentinelMode, nil
	}
	var err error
	for _, seed := range p.endpoint.seeds {
		client := p.endpoint.nodeClient(seed)
		var kind mode
		kind, err = modeOf(ctx, client)
		if kind == sentinelMode {
			err = errIsSentinel
		}
		if err == nil {
			return client, kind, nil
		}
		_ = client.Close()
		if isRefusal(err) {
			break
		}
	}
	return nil, "", err
}

// modeOf asks with HELLO, which no ACL can forbid. Proxies that lack it count as standalone.
func modeOf(ctx context.Context, client *redis.Client) (mode, error) {
	if err := client.Ping(ctx).Err(); err != nil && !redis.IsPermissionError(err) {
		return "", err
	}
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", 2)
	if err := client.Process(ctx, hello); err != nil && !isReply(err) {
		return "", err
	}
	name, _ := hello.Val()["mode"].(string)
	return cmp.Or(mode(name), standaloneMode), nil
}

// warnOfEviction asks with INFO, because managed servers often disable CONFIG.
func (p *Pool) warnOfEviction(ctx context.Context, s *shard) {
	policy := s.client.InfoMap(ctx, "memory").Val()["Memory"]["maxmemory_policy"]
	if policy != "" && policy != "noeviction" {
		p.options.Logger.Warn("Redis may evict counters, which would admit too much; set maxmemory-policy noeviction",
			"redis", s.name, "maxmemory_policy", policy)
	}
}
