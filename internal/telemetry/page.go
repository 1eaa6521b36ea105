package telemetry

import (
	"embed"
	"encoding/json"
	"net/http"

	"github.com/ratelimitd/ratelimitd/internal/store"
)

//go:embed page
var pageFiles embed.FS

// Status is what the daemon knows of itself.
type Status struct {
	Replica string              `json:"replica"`
	Version string              `json:"version"`
	Shards  []store.ShardHealth `json:"shards"` // null for the embedded store
	// RulesRefused leaves the reason to the log, since it may quote the file.
	RulesRefused bool   `json:"rules_refused"`
	RulesLoaded  string `json:"rules_loaded"`
}

// RegisterPage serves the status page at /.
func (a *Activity) RegisterPage(mux *http.ServeMux, status func() Status) {
	for route, file := range map[string]string{"/{$}": "index.html", "/status.js": "status.js", "/status.css": "status.css"} {
		mux.HandleFunc("GET "+route, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'")
			http.ServeFileFS(w, r, pageFiles, "page/"+file)
		})
	}
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) {
		history, mostDenied := a.snapshot()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct {
			Status
			History    []Rate   `json:"history"`
			MostDenied []Client `json:"most_denied"`
		}{status(), history, mostDenied})
	})
}
