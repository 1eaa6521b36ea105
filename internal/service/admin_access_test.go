package service

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestTheAdminGuard(t *testing.T) {
	for _, c := range []struct {
		token, host, origin, authorization string
		code                               int
	}{
		{"", "localhost:6070", "", "", 200}, {"", "[::1]:6070", "http://[::1]:6070", "", 200},
		{"", "rebound.example:6070", "", "", 403}, {"", "127.0.0.1:6070", "https://other.example", "", 403}, {"", "127.0.0.1:6070", "null", "", 403},
		{"t", "admin.example", "", "Bearer t", 200}, {"t", "admin.example", "", "Basic YTp0", 200},
		{"t", "localhost", "", "", 401}, {"t", "localhost", "", "Bearer u", 401}, {"t", "admin.example", "https://other.example", "Basic YTp0", 403},
	} {
		r, recorder := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
		r.Host, r.Header = c.host, http.Header{"Origin": {c.origin}, "Authorization": {c.authorization}}
		if GuardAdmin(c.token, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(recorder, r); recorder.Code != c.code {
			t.Errorf("%+v: %d", c, recorder.Code)
		}
	}
}
