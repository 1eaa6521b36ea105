package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
)

var (
	errNotAStore    = errors.New("this is a Sentinel: add ?master_name=NAME to the URL")
	errNotConnected = errors.New("no connection yet")
)

// topology finds the primary for a tag.
type topology struct {
	store   *Redis
	client  redis.UniversalClient
	cluster *redis.ClusterClient // nil if there is one primary
	single  *shard
	shards  sync.Map // address → *shard
}

// connect finds out what kind of Redis this is and checks that it takes our writes.
func (r *Redis) connect(ctx context.Context) error {
	t, mode, err := r.discover(ctx)
	if err != nil {
		return err
	}
	err = t.eachPrimary(ctx, func(ctx context.Context, node *redis.Client) error {
		// CONFIG is often disabled on managed servers; INFO seldom is.
		memory := node.InfoMap(ctx, "memory").Val()["Memory"]
		if policy := cmp.Or(memory["maxmemory_policy"], "noeviction"); policy != "noeviction" {
			r.options.Logger.Warn("Redis may evict counters, which would admit too much; set maxmemory-policy noeviction",
				"redis", node.Options().Addr, "maxmemory_policy", policy)
		}
		return nil
	})
	if probeErr := probe(ctx, t.client, r.probeKey(0)); isRefusal(probeErr) {
		err = probeErr
	}
	if err != nil {
		return errors.Join(err, t.client.Close())
	}
	if t.cluster == nil {
		t.single = t.start(r.endpoint.name, t.client.(*redis.Client))
	} else {
		_ = t.eachPrimary(ctx, func(_ context.Context, node *redis.Client) error { // only to connect early
			t.at(node.Options().Addr)
			return nil
		})
	}
	r.topology.Store(t)
	r.options.Logger.Info("connected to Redis", "redis", r.endpoint.name, "mode", mode)
	return nil
}

func (r *Redis) discover(ctx context.Context) (t *topology, mode string, err error) {
	if r.endpoint.sentinel != nil {
		client := r.endpoint.sentinelClient()
		if err := client.Ping(ctx).Err(); err != nil {
			return nil, "", errors.Join(err, client.Close())
		}
		return &topology{store: r, client: client}, "sentinel", nil
	}
	for _, seed := range r.endpoint.seeds {
		client := r.endpoint.nodeClient(seed)
		mode, err = modeOf(ctx, client)
		if mode == "standalone" {
			return &topology{store: r, client: client}, mode, nil
		}
		_ = client.Close()
		if mode == "cluster" {
			cluster := r.endpoint.clusterClient()
			return &topology{store: r, client: cluster, cluster: cluster}, mode, nil
		}
		if mode == "sentinel" || isRefusal(err) {
			return nil, "", cmp.Or(err, errNotAStore)
		}
	}
	return nil, "", err
}

// modeOf asks with HELLO, which no ACL can forbid. Proxies that lack it count as standalone.
func modeOf(ctx context.Context, client *redis.Client) (string, error) {
	if err := client.Ping(ctx).Err(); err != nil && !redis.IsPermissionError(err) {
		return "", err
	}
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", 2)
	if err := client.Process(ctx, hello); err != nil && !isReply(err) {
		return "", err
	}
	mode, _ := hello.Val()["mode"].(string)
	return cmp.Or(mode, "standalone"), nil
}

// isReply reports that Redis answered with this error, so the command did not run.
func isReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

func (t *topology) eachPrimary(ctx context.Context, visit func(context.Context, *redis.Client) error) error {
	if t.cluster != nil {
		return t.cluster.ForEachMaster(ctx, visit)
	}
	return visit(ctx, t.client.(*redis.Client))
}

// route finds the shard that holds a tag.
func (r *Redis) route(tag descriptor.Tag) (*shard, error) {
	t := r.topology.Load()
	switch {
	case t == nil:
		return nil, errNotConnected
	case t.cluster == nil:
		return t.single, nil
	}
	node, err := t.cluster.MasterForKey(r.life, string(appendTag(make([]byte, 0, 8), tag)))
	if err != nil {
		t.reload()
		return nil, fmt.Errorf("find the slot's primary: %w", err)
	}
	return t.at(node.Options().Addr), nil
}

func (r *Redis) reachable(tag descriptor.Tag) bool {
	shard, err := r.route(tag)
	return err == nil && shard.admits(0) == nil
}

func (t *topology) at(addr string) *shard {
	if known, ok := t.shards.Load(addr); ok {
		return known.(*shard)
	}
	return t.start(addr, t.store.endpoint.nodeClient(addr))
}

func (t *topology) start(name string, client *redis.Client) *shard {
	s := &shard{topology: t, name: name, client: client, wake: make(chan struct{}, 1)}
	if rival, lost := t.shards.LoadOrStore(name, s); lost {
		_ = client.Close()
		return rival.(*shard)
	}
	t.store.workers.Go(s.run)
	return s
}

// reload asks for a new slot map, which go-redis does not do after a timeout.
func (t *topology) reload() {
	if t.cluster != nil {
		t.cluster.ReloadState(t.store.life)
	}
}

func (t *topology) health() (all []ShardHealth) {
	for _, value := range t.shards.Range {
		s := value.(*shard)
		all = append(all, ShardHealth{s.name, !s.down.Load()})
	}
	slices.SortFunc(all, func(a, b ShardHealth) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// close follows the end of every shard's run, which closes that shard's client.
func (t *topology) close() error {
	if t.cluster != nil {
		return t.cluster.Close()
	}
	return nil
}
