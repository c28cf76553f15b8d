// Package monitoring checks the metrics, the alert rules and the dashboard against
// a real Prometheus that scrapes real nodes. It needs prometheus and promtool:
//
//	go test -tags operate ./test/monitoring
package monitoring
