package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// maxConnections bounds the requests that one bucket has under way.
const maxConnections = 64

// Settings say how a node reaches S3. Credentials come from AWS's variables, or
// else from its shared files. Without any, requests are not signed.
type Settings struct {
	// Endpoint is the server's URL. Without a Region, the server is asked for it.
	Endpoint, Region string
	// InstanceRole also looks for the credentials of the machine, task or pod.
	InstanceRole bool
}

// Check refuses an endpoint that is set and cannot be used.
func (s Settings) Check() error {
	if s.Endpoint == "" {
		return nil
	}
	_, err := parseEndpoint(s.Endpoint)
	return err
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		// It is not quoted, since it may hold a password.
		return nil, errors.New("an S3 endpoint is http://HOST[:PORT] or https://HOST[:PORT], with no bucket, path or credentials")
	}
	return u, nil
}

// Open returns a bucket, without contacting its server. An endpoint or region that
// is not empty replaces that of the settings.
func (s Settings) Open(endpoint, region, name string) (Bucket, error) {
	if endpoint = cmp.Or(endpoint, s.Endpoint); endpoint == "" {
		return nil, errors.New("this node was started without --s3-endpoint")
	}
	u, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	transport, err := minio.DefaultTransport(u.Scheme == "https")
	if err != nil {
		return nil, err
	}
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = maxConnections, maxConnections
	source := &keys{Provider: &credentials.Chain{Providers: []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}}}
	if s.InstanceRole {
		source.role = &credentials.IAM{}
	}
	core, err := minio.NewCore(u.Host, &minio.Options{
		Creds: credentials.New(source), Secure: u.Scheme == "https",
		Region: cmp.Or(region, s.Region), Transport: transport, MaxRetries: 1,
	})
	if err != nil {
		return nil, err
	}
	return &s3{core: core, name: name}, nil
}

type s3 struct {
	core *minio.Core
	name string
}

// digest lets the server refuse data that was damaged on its way.
func digest(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (b *s3) Put(ctx context.Context, key string, data []byte) error {
	_, err := b.core.PutObject(ctx, b.name, key, bytes.NewReader(data), int64(len(data)), digest(data), "", minio.PutObjectOptions{DisableContentSha256: true})
	return classify(err)
}

func (b *s3) Get(ctx context.Context, key string, from, size int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(from, from+size-1); err != nil {
		return nil, err
	}
	body, info, _, err := b.core.GetObject(ctx, b.name, key, options)
	switch {
	case err != nil:
		return nil, classify(err)
	case info.Size > size:
		return nil, errors.Join(fmt.Errorf("%w: the server does not read ranges", ErrRefused), body.Close())
	case info.Size >= 0 && info.Size < size:
		return nil, errors.Join(ErrShort, body.Close())
	}
	return body, nil
}

func (b *s3) Delete(ctx context.Context, key string) error {
	return unlessGone(b.core.RemoveObject(ctx, b.name, key, minio.RemoveObjectOptions{}))
}

func (b *s3) List(ctx context.Context, prefix string, visit func(string, int64) bool) error {
	for object := range b.core.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil || !visit(object.Key, object.Size) {
			return classify(object.Err)
		}
	}
	return ctx.Err() // The iterator ends silently with its context.
}

func (b *s3) Begin(ctx context.Context, key string) (Upload, error) {
	id, err := b.core.NewMultipartUpload(ctx, b.name, key, minio.PutObjectOptions{})
	return Upload{Key: key, ID: id}, classify(err)
}

func (b *s3) PutPart(ctx context.Context, u Upload, number int, data []byte) (string, error) {
	part, err := b.core.PutObjectPart(ctx, b.name, u.Key, u.ID, number, bytes.NewReader(data), int64(len(data)),
		minio.PutObjectPartOptions{Md5Base64: digest(data), DisableContentSha256: true})
	return part.ETag, classify(err)
}

func (b *s3) Complete(ctx context.Context, u Upload, tags []string) error {
	parts := make([]minio.CompletePart, len(tags))
	for i, tag := range tags {
		parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: tag}
	}
	_, err := b.core.CompleteMultipartUpload(ctx, b.name, u.Key, u.ID, parts, minio.PutObjectOptions{})
	return classify(err)
}

func (b *s3) Abort(ctx context.Context, u Upload) error {
	return unlessGone(b.core.AbortMultipartUpload(ctx, b.name, u.Key, u.ID))
}

func (b *s3) Uploads(ctx context.Context, prefix string) ([]Upload, error) {
	var uploads []Upload
	for after := (Upload{}); ; {
		page, err := b.core.ListMultipartUploads(ctx, b.name, prefix, after.Key, after.ID, "", 1000)
		if err != nil {
			return uploads, unlessGone(err)
		}
		for _, u := range page.Uploads {
			uploads = append(uploads, Upload{Key: u.Key, ID: u.UploadID})
		}
		next := Upload{Key: page.NextKeyMarker, ID: page.NextUploadIDMarker}
		if !page.IsTruncated || next == after {
			return uploads, nil
		}
		after = next
	}
}
