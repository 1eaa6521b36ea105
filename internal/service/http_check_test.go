package service

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
	"github.com/ratelimitd/ratelimitd/internal/rules"
)

func TestACheckRefusesAGatewayTimeoutThatItCannotKeep(t *testing.T) {
	s := newService(t, "none")
	for _, timeout := range []string{"250", "soon", "-1s", "19ms"} {
		got := post(s, "/check/d?gateway_timeout="+timeout, "")
		if got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), "at least 20ms") {
			t.Errorf("%s: %d %s", timeout, got.Code, got.Body)
		}
	}
}

func TestACheckIsUnavailableUntilThereAreRules(t *testing.T) {
	s := newService(t, "none")
	s.Limiter.Accounts.SetRules(&rules.Set{Secrets: descriptor.NewSecrets(nil, "")})
	for _, path := range []string{"/check/d", "/auth-request/d"} {
		rig.Expect(t, path, post(s, path, "").Code, http.StatusServiceUnavailable)
	}
}
