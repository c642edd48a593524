package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/redis/command"
)

// This file turns one setting's text into its value. An error may quote the text only through quote.

// quotable matches text too plain to be an address with a password, or the lines after a misplaced one.
var quotable = regexp.MustCompile(`^[\pL\pN\p{Zs}_.,%/+*-]{0,40}$`)

func quote(text string) string {
	if quotable.MatchString(text) {
		return strconv.Quote(text)
	}
	return "the value"
}

func anyText(text string) (string, error) { return text, nil }

func someText(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("is empty: give it a value or leave it out")
	}
	return text, nil
}

func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		names := make([]string, len(choices))
		for i, choice := range choices {
			names[i] = string(choice)
			if strings.EqualFold(text, names[i]) {
				return choice, nil
			}
		}
		last := len(names) - 1
		return "", fmt.Errorf("%s is not %s or %s", quote(text), strings.Join(names[:last], ", "), names[last])
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is not true or false", quote(text))
}

func countIn[T int | int64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		count, err := parseCount(text)
		switch {
		case err != nil:
			return 0, err
		case count < int64(least):
			return 0, fmt.Errorf("must be at least %d", least)
		case count > int64(most):
			return 0, fmt.Errorf("must be at most %d", most)
		}
		return T(count), nil
	}
}

func sizeFrom(least Size) func(string) (Size, error) {
	return func(text string) (Size, error) {
		size, err := ParseSize(text)
		if err == nil && size < least {
			err = fmt.Errorf("must be at least %v", least)
		}
		return size, err
	}
}

func durationFrom(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		duration, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
		if err != nil {
			return 0, fmt.Errorf("%s is not a duration: write it like 500ms, 2s or 1m30s", quote(text))
		}
		if duration < least {
			return 0, fmt.Errorf("must be at least %v", least)
		}
		return duration, nil
	}
}

func parseThreads(text string) (int, error) {
	if text == "0" || strings.EqualFold(text, "auto") {
		return CPUs, nil
	}
	return countIn(1, maxThreads)(text)
}

func parsePercent(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, "%")), 64)
	if inRange := percent >= 0 && percent <= 100; err != nil || !inRange {
		return 0, fmt.Errorf("%s is not a number from 0 to 100", quote(text))
	}
	return percent, nil
}

// The bounds of per_second, apart from 0.
const minRate, maxRate = 0.001, 1e9

// parseRate reads a number that may have a fraction: 0.5, 100 or 10,000.
func parseRate(text string) (*float64, error) {
	rate, err := strconv.ParseFloat(ungroup.Replace(text), 64)
	if err != nil || !ratePattern.MatchString(text) {
		return nil, fmt.Errorf("%s is not a number, 0 or more: write it like 100 or 0.5", quote(text))
	}
	if rate != 0 && rate < minRate || rate > maxRate {
		return nil, fmt.Errorf("must be 0, or from %g to %.0f", minRate, maxRate)
	}
	return &rate, nil
}

func parseByteRate(text string) (*Size, error) {
	size, err := ParseSize(text)
	return &size, err
}

func parseDB(text string) (*int, error) {
	db, err := countIn(0, math.MaxInt32)(text)
	return &db, err
}

// parseCommand also takes the form that ACL rules use, config|set.
func parseCommand(text string) (string, error) {
	name := strings.ToUpper(strings.Join(strings.Fields(strings.ReplaceAll(text, "|", " ")), " "))
	if command.Named(name) == nil {
		return "", fmt.Errorf("%s is not a command that respguard knows, such as FLUSHALL or CONFIG SET", quote(text))
	}
	return name, nil
}

func parseCIDR(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if ip, ipErr := netip.ParseAddr(text); ipErr == nil {
		prefix, err = netip.PrefixFrom(ip, ip.BitLen()), nil
	}
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%s is not a network or an IP address, such as 10.0.0.0/8", quote(text))
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), nil
}

// parseUntil reads a date, which includes that whole day, or a time. Both are UTC unless they say otherwise.
func parseUntil(text string) (time.Time, error) {
	for _, layout := range []string{"2006-1-2", "2006/1/2", "2 Jan 2006", "2 January 2006", "Jan 2, 2006", "January 2, 2006"} {
		if day, err := time.Parse(layout, text); err == nil {
			return day.AddDate(0, 0, 1), nil
		}
	}
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "TZ07:00", "TUTC", ""} {
			if instant, err := time.Parse("2006-1-2T"+clock+zone, strings.ReplaceAll(text, " ", "T")); err == nil {
				return instant.UTC(), nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%s is not a date or time: write it like 2030-12-31 or 2030-12-31T18:00:00Z", quote(text))
}

func parseListener(text string) (address.Address, error) {
	a, err := address.Parse(text)
	if err == nil && (a.Username != "" || a.Password != "" || a.DB != 0 || a.MasterName != "") {
		err = errors.New("takes host:port or unix:///path alone: clients log in to Redis itself, through the proxy")
	}
	return a, err
}

func parseServer(text string) (address.Address, error) {
	a, err := address.Parse(text)
	if err == nil && a.Network == "tcp" && strings.HasSuffix(a.Addr, ":0") {
		err = errors.New("no server listens on port 0")
	}
	return a, err
}

func parseUpstream(text string) (address.Address, error) {
	a, err := parseServer(text)
	if err == nil && a.DB != 0 {
		err = fmt.Errorf("names database %d, but each client picks its own: put the number in the clients' address", a.DB)
	}
	return a, err
}

func parseMirror(text string) (*address.Address, error) {
	if text == "" || strings.EqualFold(text, "off") {
		return nil, nil
	}
	a, err := parseServer(text)
	return &a, err
}

func parseAdmin(text string) (string, error) {
	// A tool that writes YAML 1.1, such as Helm, turns off into false.
	if strings.EqualFold(text, AdminOff) || strings.EqualFold(text, "false") {
		return AdminOff, nil
	}
	addr, err := parseHostPort(text)
	if err != nil {
		return "", fmt.Errorf("%w (or off)", err)
	}
	return addr, nil
}

func parseAnnounce(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	addr, err := parseHostPort(text)
	if err == nil && (strings.HasPrefix(addr, ":") || strings.HasSuffix(addr, ":0")) {
		err = errors.New("needs a host and a port that clients can dial")
	}
	return addr, err
}

func parseHostPort(text string) (string, error) {
	if strings.ContainsAny(text, "/@") {
		return "", errors.New("expected host:port")
	}
	a, err := address.Parse(text)
	return a.Addr, err
}
