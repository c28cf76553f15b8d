//go:build conformance && linux

package conformance

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
)

const v2 = "/admin/v2/"

var httpClient = &http.Client{Timeout: time.Minute}

// api calls the sandbox's deployment as a superuser.
type api struct{ token string }

func (a api) call(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "http://localhost:8080"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func get[T any](a api, path string) (reply T, _ error) {
	answer, err := a.call("GET", path, "")
	if err != nil {
		return reply, err
	}
	return reply, json.Unmarshal(answer, &reply)
}

// settings is all that a test may change besides topics, as text to compare.
func (a api) settings() (string, error) {
	var all []byte
	for _, path := range []string{"tenants", "tenants/public", "namespaces/public", "namespaces/public/default", "brokers/configuration/values"} {
		answer, err := a.call("GET", v2+path, "")
		if err != nil {
			return "", err
		}
		all = append(all, answer...)
	}
	return string(all), nil
}

func (a api) deleteTopics() error {
	for _, domain := range []string{"persistent", "non-persistent"} {
		for _, kind := range []struct{ list, one string }{{"/partitioned", "/partitions"}, {"", ""}} {
			topics, err := get[[]string](a, v2+domain+"/public/default"+kind.list)
			if err != nil {
				return err
			}
			for _, topic := range topics {
				if _, err := a.call("DELETE", v2+strings.Replace(topic, "://", "/", 1)+kind.one+"?force=true", ""); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// watchOwners asks where the topics of tenant public are owned, every second and
// once more when it is stopped. Stopping gives the number that were seen in
// ownerRegion, and fails if one was ever seen anywhere else.
func watchOwners(a api) (stop func() (int, error)) {
	remote, misplaced := map[string]bool{}, map[string]error{}
	// Errors are passed over, because the test deletes topics and namespaces meanwhile.
	look := func() {
		namespaces, _ := get[[]string](a, v2+"namespaces/public")
		for _, namespace := range namespaces {
			topics, _ := get[[]string](a, v2+"persistent/"+namespace)
			for _, topic := range topics {
				where, _ := get[client.Whereabouts](a, "/longhaul/v1/topics/"+strings.Replace(topic, "://", "/", 1)+"/where")
				if owner := where.Owner; owner != nil && owner.Region == ownerRegion {
					remote[topic] = true
				} else if owner != nil {
					misplaced[topic] = fmt.Errorf("%s was owned in %s", topic, owner.Region)
				}
			}
		}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				look()
				return
			case <-time.After(time.Second):
				look()
			}
		}
	}()
	return func() (_ int, err error) {
		close(stopping)
		<-stopped
		for _, failure := range misplaced {
			err = errors.Join(err, failure)
		}
		return len(remote), err
	}
}
