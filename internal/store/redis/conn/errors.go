package conn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A request that fails with neither ErrLate nor ErrLost has not run.
var (
	// ErrLate means that the request was sent and is not answered yet. Request.Await gets the answer.
	ErrLate = errors.New("no answer in time")
	// ErrLost means that the request was sent and no answer will come.
	ErrLost = errors.New("the answer was lost")
	// ErrReadOnly means that the shard answers, but refuses writes.
	ErrReadOnly = errors.New("the shard takes no writes")
	// ErrMoving means that the request's keys are being resharded, and can only be reached one at a time.
	ErrMoving = errors.New("the keys are moving to another shard")

	errTooSlow      = errors.New("the shard is too slow")
	errDown         = errors.New("the shard is down")
	errQueueFull    = errors.New("the shard's queue is full")
	errNotConnected = errors.New("no connection yet")
	errNoPrimary    = errors.New("no primary holds the hash slot")
	errIsSentinel   = errors.New("this is a Sentinel: add ?master_name=NAME to the URL")
)

// classify says what go-redis's error means for the request.
func classify(err error) error {
	switch {
	case err == nil, errors.Is(err, redis.Nil):
		return nil
	case refusesWrites(err):
		return fmt.Errorf("%w: %w", ErrReadOnly, err)
	case redis.IsTryAgainError(err):
		return ErrMoving
	case isReply(err), isDialError(err):
		return err
	}
	return fmt.Errorf("%w: %w", ErrLost, err)
}

// isReply reports whether Redis itself answered with the error.
func isReply(err error) bool {
	_, is := errors.AsType[redis.Error](err)
	return is
}

func isDialError(err error) bool {
	failed, is := errors.AsType[*net.OpError](err)
	return is && failed.Op == "dial"
}

// refusesWrites knows the replies of a server that is full, demoted, unable to save, or short of replicas.
func refusesWrites(err error) bool {
	return isReply(err) && slices.ContainsFunc([]string{"OOM ", "READONLY ", "MISCONF ", "NOREPLICAS "},
		func(code string) bool { return strings.Contains(err.Error(), code) })
}

// isRefusal reports an error that waiting will not mend.
func isRefusal(err error) bool {
	if err == nil {
		return false
	}
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	failed, isNetwork := errors.AsType[*net.OpError](err)
	isTLSAlert := isNetwork && failed.Op == "remote error"
	// go-redis flattens Sentinel's errors into text.
	isAuth := redis.IsAuthError(err) || strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "NOAUTH")
	return isAuth || redis.IsPermissionError(err) || errors.Is(err, errIsSentinel) || isUntrusted || isNotTLS || isTLSAlert
}
