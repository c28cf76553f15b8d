package bucket

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/minio/minio-go/v7"
)

// passingCodes name faults that the next attempt may not meet, whatever their status:
// completing an upload can fail inside a 200, and damage on the way is a 400.
var passingCodes = []string{"InternalError", "SlowDown", "ServiceUnavailable", "RequestTimeout", "OperationAborted", "BadDigest", "IncompleteBody"}

// causes explain refusals whose status would point elsewhere.
var causes = map[string]string{
	"InvalidObjectState":   "the object is in an archive storage class; restore it, and change the bucket's lifecycle rules",
	"RequestTimeTooSkewed": "this machine's clock differs too much from the server's",
	"ExpiredToken":         "the credentials have expired",
}

// classify turns a server's answer into one of the package's errors, if it is one.
func classify(err error) error {
	answer, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	status, said := answer.StatusCode, fmt.Sprintf("(%.80q: %.200q)", answer.Code, answer.Message)
	switch {
	case status == http.StatusNotFound && answer.XMLName.Local == "":
		// The client library makes up NoSuchKey or NoSuchBucket for any 404, such as
		// that of a proxy whose servers are down. Only S3 may say that data is gone.
		return errors.New("the endpoint answered 404, and not as S3 does; check it, and any proxy in front of the server")
	case answer.Code == minio.NoSuchBucket:
		return ErrNoBucket
	case answer.Code == minio.NoSuchKey, answer.Code == minio.NoSuchUpload:
		return ErrNoObject
	case status == http.StatusRequestedRangeNotSatisfiable:
		return ErrShort
	case causes[answer.Code] != "":
		return fmt.Errorf("%w: %s %s", ErrRefused, causes[answer.Code], said)
	case status == http.StatusForbidden, status == http.StatusUnauthorized:
		return fmt.Errorf("%w: the credentials are missing, wrong or not allowed to do this %s", ErrRefused, said)
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, slices.Contains(passingCodes, answer.Code):
		return fmt.Errorf("the server answered %d %s", status, said)
	default:
		return fmt.Errorf("%w with status %d %s", ErrRefused, status, said)
	}
}

func unlessGone(err error) error {
	if err = classify(err); errors.Is(err, ErrNoObject) {
		return nil
	}
	return err
}
