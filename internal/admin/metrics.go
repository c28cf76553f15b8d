package admin

import "net/http"

// metrics calls no other node: Prometheus scrapes each.
func (s *server) metrics(r *http.Request) (any, error) {
	page := &answer{header: http.Header{}}
	s.Metrics.ServeHTTP(page, r)
	page.WriteHeader(http.StatusOK)
	return page, nil
}
