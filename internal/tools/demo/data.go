package demo

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The shop's big keys.
const (
	cartKey      = "cart:42"
	otherCartKey = "cart:1093"
	followersKey = "followers:7"
	catalogKey   = "catalog:home"
	queueKey     = "queue:emails"
	oldReportKey = "report:2024"

	cartFields   = 25_000
	reportFields = 20_000
	queueLength  = 12_000
	products     = 400
	sessions     = 300
)

func (s *Store) fill() error {
	s.fillHash(cartKey, cartFields)
	s.fillHash(otherCartKey, 11_500)
	s.fillHash(oldReportKey, reportFields)
	s.redis.SetTTL(otherCartKey, 72*time.Hour)
	_, setErr := s.redis.SetAdd(followersKey, numbered("user:", 18_000)...)
	_, listErr := s.redis.Push(queueKey, numbered("welcome-mail:", queueLength)...)
	err := errors.Join(setErr, listErr, s.redis.Set(catalogKey, catalog(900)))
	s.redis.SetTTL(catalogKey, 24*time.Hour)
	for i := range products {
		err = errors.Join(err, s.redis.Set(productKey(i), catalog(1+i*i%23)))
	}
	for i := range sessions {
		s.fillHash(sessionKey(i), 2+i%7)
	}
	return err
}

func (s *Store) fillHash(key string, fields int) {
	pairs := make([]string, 0, 2*fields)
	for i, field := range numbered("item:", fields) {
		pairs = append(pairs, field, strconv.Itoa(1+i%5))
	}
	s.redis.HSet(key, pairs...)
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func productKey(i int) string { return "product:" + strconv.Itoa(i) }
func sessionKey(i int) string { return "session:" + strconv.Itoa(i) }

// catalog returns a JSON list of products.
func catalog(items int) string {
	list := make([]string, items)
	for i := range list {
		list[i] = fmt.Sprintf(`{"id":%d,"name":"Product %d","price":%d.99,"in_stock":true}`, i, i, 5+i%90)
	}
	return "[" + strings.Join(list, ",") + "]"
}
