package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/backup"
)

// Backup starts to download a backup, which may take any time. The size is -1 if it is unknown.
func (c *Client) Backup(ctx context.Context) (_ io.ReadCloser, size int64, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+"/longhaul/v1/backup", nil)
	if err != nil {
		return nil, 0, err
	} else if err := c.credentials.Authorize(req); err != nil {
		return nil, 0, err
	}
	patient := *c.http
	patient.Timeout = 0
	resp, err := patient.Do(req)
	if err != nil {
		return nil, 0, &UnreachableError{URL: c.url, Err: errors.Unwrap(err)}
	} else if resp.StatusCode == http.StatusOK {
		return resp.Body, resp.ContentLength, nil
	}
	defer resp.Body.Close()
	refusal := &Error{Status: resp.StatusCode}
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(refusal) != nil || refusal.Reason == "" {
		refusal.Reason = fmt.Sprintf("%s answered %q; is it a Longhaul admin URL?", c.url, resp.Status)
	}
	return nil, 0, refusal
}

// RestoreReport returns the record of the latest restore.
func (c *Client) RestoreReport(ctx context.Context) (backup.Record, error) {
	return get[backup.Record](ctx, c, "/longhaul/v1/restore")
}

// AcceptRestore ends the latest restore.
func (c *Client) AcceptRestore(ctx context.Context) (record backup.Record, err error) {
	err = c.call(ctx, http.MethodPost, "/longhaul/v1/restore/accept", nil, &record)
	return record, err
}
