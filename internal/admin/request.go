package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// onTenant, onNamespace and onTopic check the name in a request's path.

func onTenant(e func(*http.Request, string) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		tenant := r.PathValue("tenant")
		if err := names.Check("tenant", tenant); err != nil {
			return nil, err
		}
		return e(r, tenant)
	}
}

func onNamespace(e func(*http.Request, names.Namespace) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		ns, err := namespaceIn(r)
		if err != nil {
			return nil, err
		}
		return e(r, ns)
	}
}

func onTopic(e func(*http.Request, names.Topic) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		name, err := topicIn(r)
		if err != nil {
			return nil, err
		}
		return e(r, name)
	}
}

func namespaceIn(r *http.Request) (names.Namespace, error) {
	return names.ParseNamespace(r.PathValue("tenant") + "/" + r.PathValue("ns"))
}

func topicIn(r *http.Request) (names.Topic, error) {
	ns, err := namespaceIn(r)
	if err != nil {
		return "", err
	}
	return names.ParseTopic(cmp.Or(r.PathValue("domain"), "persistent") + "://" + string(ns) + "/" + r.PathValue("topic"))
}

// readBody decodes a request's JSON body. An empty one leaves into as it is.
func readBody(r *http.Request, into any) error {
	body, err := io.ReadAll(r.Body)
	if err == nil && len(bytes.TrimSpace(body)) > 0 {
		err = json.Unmarshal(body, into)
	}
	return badBody(err)
}

// readOwnBody is readBody for our own endpoints, which need a body and know all
// of its fields.
func readOwnBody(r *http.Request, into any) error {
	var body json.RawMessage
	if err := readBody(r, &body); err != nil {
		return err
	}
	if body == nil {
		return refuse(errBadRequest, "the request needs a JSON body")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	return badBody(decoder.Decode(into))
}

func badBody(err error) error {
	if err == nil || errors.Is(err, budget.ErrBusy) || errors.Is(err, budget.ErrStalled) {
		return err
	}
	return refuse(errBadRequest, "the body is not the JSON that this endpoint takes: %.300s", err)
}

// option reads a true-or-false query parameter.
func option(r *http.Request, name string, otherwise bool) (bool, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, refuse(errBadRequest, "%s must be true or false, not %.40q", name, text)
	}
	return on, nil
}

// refuseOptions refuses a request that switches on one of these query parameters.
func refuseOptions(r *http.Request, names ...string) error {
	for _, name := range names {
		if on, err := option(r, name, false); err != nil {
			return err
		} else if on {
			return unsupported("%s=true is not supported here", name)
		}
	}
	return nil
}
