package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// These tests do not run Istio. They apply deploy/istio's patches to a model of its
// gateway, by the rules of its pilot/pkg/networking/core/envoyfilter, and run that in Envoy.

type envoyFilterList struct {
	Items []struct {
		Spec struct {
			WorkloadSelector struct{ Labels struct{ Istio string } }
			Priority         int
			ConfigPatches    []envoyFilterPatch
		}
	}
}

type envoyFilterPatch struct {
	ApplyTo string
	Match   struct {
		Context  string
		Cluster  struct{ Name string }
		Listener struct {
			FilterChain struct {
				Filter struct {
					Name      string
					SubFilter struct{ Name string }
				}
			}
		}
	}
	Patch struct {
		Operation string
		Value     json.RawMessage
	}
}

const (
	envoyFiltersFile = "deploy/istio/envoy-filters.yaml"
	demoSigningKey   = "a key that signs only these tests' tokens"
)

func base64URL(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

func demoJWT() string {
	signed := base64URL(`{"alg":"HS256"}`) + "." + base64URL(`{"iss":"https://auth.example.com","sub":"demo","jti":"demo-1"}`)
	signer := hmac.New(sha256.New, []byte(demoSigningKey))
	signer.Write([]byte(signed))
	return signed + "." + base64URL(string(signer.Sum(nil)))
}

// istioGatewayModel is the gateway's config with the RequestAuthentication, but before any patch.
func istioGatewayModel(t *testing.T, front, service string, daemons []string) string {
	rule := documents[struct {
		Spec struct {
			JWTRules []struct {
				Issuer               string
				OutputClaimToHeaders []struct{ Header, Claim string }
			}
		}
	}](t, rig.Read(t, "deploy/istio/request-authentication.yaml"))[0].Spec.JWTRules[0]
	var claims, endpoints []string
	for _, output := range rule.OutputClaimToHeaders {
		claims = append(claims, fmt.Sprintf("{header_name: %s, claim_name: %s}", output.Header, output.Claim))
	}
	for _, addr := range daemons {
		endpoints = append(endpoints, "{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: "+rig.Port(addr)+"}}}}")
	}
	return rig.Edit(t, rig.Read(t, "e2e/testdata/istio-gateway.yaml"),
		"FRONT_PORT", rig.Port(front), "SERVICE_PORT", rig.Port(service), "DAEMON_ENDPOINTS", strings.Join(endpoints, ", "),
		"ISSUER", rule.Issuer, "SIGNING_KEY", base64URL(demoSigningKey), "CLAIM_TO_HEADERS", strings.Join(claims, ", "))
}

// apply fails on a patch that matches nothing, or is of a kind that it does not model.
func (p envoyFilterPatch) apply(t *testing.T, config *bootstrapv3.Bootstrap) {
	expect(t, "the patch's context", p.Match.Context, "GATEWAY")
	value := func(message proto.Message) proto.Message {
		rig.Check(t, protojson.Unmarshal(p.Patch.Value, message))
		return message
	}
	matchedFilter := p.Match.Listener.FilterChain.Filter
	filter := config.GetStaticResources().GetListeners()[0].GetFilterChains()[0].GetFilters()[0]
	manager := new(managerv3.HttpConnectionManager)
	rig.Check(t, filter.GetTypedConfig().UnmarshalTo(manager))

	switch kind := p.Patch.Operation + " " + p.ApplyTo; kind {
	case "MERGE NETWORK_FILTER":
		expect(t, "the matched filter", matchedFilter.Name, filter.GetName())
		addition, err := value(new(listenerv3.Filter)).(*listenerv3.Filter).GetTypedConfig().UnmarshalNew()
		rig.Check(t, err)
		proto.Merge(manager, addition)
	case "INSERT_BEFORE HTTP_FILTER":
		expect(t, "the matched filter", matchedFilter.Name, filter.GetName())
		place := slices.IndexFunc(manager.HttpFilters, func(f *managerv3.HttpFilter) bool { return f.GetName() == matchedFilter.SubFilter.Name })
		expect(t, "an HTTP filter matches", place >= 0, true)
		manager.HttpFilters = slices.Insert(manager.HttpFilters, place, value(new(managerv3.HttpFilter)).(*managerv3.HttpFilter))
	case "MERGE VIRTUAL_HOST":
		proto.Merge(manager.GetRouteConfig().GetVirtualHosts()[0], value(new(routev3.VirtualHost)))
	case "MERGE CLUSTER":
		clusters := config.GetStaticResources().GetClusters()
		place := slices.IndexFunc(clusters, func(c *clusterv3.Cluster) bool { return c.GetName() == p.Match.Cluster.Name })
		expect(t, "a cluster matches", place >= 0, true)
		proto.Merge(clusters[place], value(new(clusterv3.Cluster)))
	default:
		t.Fatalf("the test cannot apply a patch of the kind %s", kind)
	}
	rig.Check(t, filter.GetTypedConfig().MarshalFrom(manager))
}

func startPatchedEnvoy(t *testing.T, d *rig.Daemon, service string, edits []string) *rig.Gateway {
	return patchedEnvoyBetween(t, []string{d.GRPC}, service, edits)
}

func patchedEnvoyBetween(t *testing.T, daemons []string, service string, edits []string) *rig.Gateway {
	g := &rig.Gateway{Addr: rig.Addr(t)}
	texts := editTogether(t, []string{istioGatewayModel(t, g.Addr, service, daemons), rig.Read(t, envoyFiltersFile)}, edits...)
	model, filters := texts[0], texts[1]

	config := new(bootstrapv3.Bootstrap)
	rig.Check(t, protojson.Unmarshal(documents[json.RawMessage](t, model)[0], config))
	for _, patch := range documents[envoyFilterList](t, filters)[0].Items[0].Spec.ConfigPatches {
		patch.apply(t, config)
	}
	path := rig.Write(t, "envoy.json", protojson.Format(config))
	g.Process = rig.Start(t, exec.Command(rig.Tool(t, "envoy"), "-c", path, "--concurrency", "1", "--disable-hot-restart", "--log-level", "error"))
	watch(t, g.Process)
	g.AwaitListening(t, g.Addr)
	return g
}

func TestEachOfIstiosIngressGatewaysGetsThePatchesOnce(t *testing.T) {
	items := documents[envoyFilterList](t, rig.Read(t, envoyFiltersFile))[0].Items
	var labels []string
	for _, item := range items {
		labels = append(labels, item.Spec.WorkloadSelector.Labels.Istio)
		expect(t, "the patches are those that the tests run", reflect.DeepEqual(item.Spec.ConfigPatches, items[0].Spec.ConfigPatches), true)
		// Without one, istioctl analyze warns of INSERT_BEFORE with IST0151.
		expect(t, "it has a priority", item.Spec.Priority != 0, true)
	}
	expect(t, "the gateways' labels", fmt.Sprint(labels), "[ingressgateway ingress]")
}
