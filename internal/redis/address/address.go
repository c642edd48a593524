// Package address parses the forms in which users name a Redis server or a listener.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const (
	defaultRedisPort    = "6379"
	defaultSentinelPort = "26379"
	// maxSocketPath is the room in sockaddr_un on Linux, less the final NUL.
	maxSocketPath = 107
)

// Address is where a server is and how to log in to it.
type Address struct {
	Network  string // "tcp" or "unix"
	Addr     string // host:port or a socket's path; empty when Sentinels name the server
	TLS      bool
	Username string
	Password string
	DB       int

	Sentinels  []string // host:port of each
	MasterName string
}

// Parse reads one of:
//
//	host:port
//	redis://[[user]:password@]host[:port][/db]    (rediss:// for TLS)
//	unix://[[user]:password@]/path[?db=N]         (or a bare absolute path)
//	redis+sentinel://[[user]:password@]host[:port][,host[:port]...]/name[/db]
//
// Its errors never quote the input, since any part of a mistyped address may be a password.
func Parse(s string) (Address, error) {
	s = strings.TrimSpace(s)
	scheme, rest, isURL := strings.Cut(s, "://")
	switch {
	case s == "":
		return Address{}, errors.New("the address is empty")
	case !isURL && s[0] == '/':
		return socketAt(s)
	case !isURL && strings.Contains(s, "@"):
		return Address{}, errors.New("an address with a password needs a scheme, as in redis://user:password@host:6379")
	case !isURL:
		addr, err := hostPort(s, "")
		return Address{Network: "tcp", Addr: addr}, err
	}

	switch strings.ToLower(scheme) {
	case "redis", "valkey":
		return parseURL(rest, false, parseServer)
	case "rediss", "valkeys":
		return parseURL(rest, true, parseServer)
	case "redis+sentinel":
		return parseURL(rest, false, parseSentinels)
	case "rediss+sentinel":
		return parseURL(rest, true, parseSentinels)
	case "unix":
		// A path may hold @ too, so here the login ends where the path starts.
		login := ""
		if at := strings.Index(rest, "@/"); at >= 0 && rest[0] != '/' {
			login, rest = rest[:at], rest[at+1:]
		}
		return parseParts(login, rest, false, socketAt)
	}
	return Address{}, errors.New("unknown scheme: use host:port, redis://, rediss://, unix:// or redis+sentinel://")
}

// parseURL reads what follows "scheme://". It does not use net/url, which rejects a list of hosts,
// misreads a password that holds / ? or #, and quotes passwords in its errors.
func parseURL(rest string, useTLS bool, parseLocation func(string) (Address, error)) (Address, error) {
	var login string
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		login, rest = rest[:at], rest[at+1:]
	}
	return parseParts(login, rest, useTLS, parseLocation)
}

func parseParts(login, rest string, useTLS bool, parseLocation func(string) (Address, error)) (Address, error) {
	location, query, hasQuery := strings.Cut(rest, "?")
	a, err := parseLocation(location)
	if err != nil {
		return Address{}, err
	}
	a.TLS = useTLS
	if a.Username, a.Password, err = parseLogin(login); err != nil {
		return Address{}, err
	}
	if hasQuery {
		db, ok := strings.CutPrefix(query, "db=")
		if !ok || strings.Contains(db, "&") {
			return Address{}, errors.New("the only option that may follow ? is db=N")
		}
		if a.DB, err = parseDB(db); err != nil {
			return Address{}, err
		}
	}
	return a, nil
}

// parseLogin follows redis-cli: with no colon, the whole text is the password.
func parseLogin(login string) (username, password string, err error) {
	username, password, hasColon := strings.Cut(login, ":")
	if !hasColon {
		username, password = "", login
	}
	username, userErr := url.PathUnescape(username)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return "", "", errors.New("the user or password holds a % that starts no escape: write it as %25")
	}
	return username, password, nil
}

func parseServer(location string) (Address, error) {
	host, db, _ := strings.Cut(location, "/")
	if strings.Contains(host, ",") {
		return Address{}, errors.New("give one host: a Cluster is found from any of its nodes, and sentinels take redis+sentinel://")
	}
	addr, err := hostPort(host, defaultRedisPort)
	if err != nil {
		return Address{}, err
	}
	a := Address{Network: "tcp", Addr: addr}
	a.DB, err = parseDB(db)
	return a, err
}

func parseSentinels(location string) (Address, error) {
	hosts, path, _ := strings.Cut(location, "/")
	escapedName, db, _ := strings.Cut(path, "/")
	name, err := url.PathUnescape(escapedName)
	if err != nil || name == "" {
		return Address{}, errors.New("the master's name must follow the sentinels, as in redis+sentinel://host:26379/mymaster")
	}
	a := Address{Network: "tcp", MasterName: name}
	for host := range strings.SplitSeq(hosts, ",") {
		addr, err := hostPort(strings.TrimSpace(host), defaultSentinelPort)
		if err != nil {
			return Address{}, err
		}
		a.Sentinels = append(a.Sentinels, addr)
	}
	a.DB, err = parseDB(db)
	return a, err
}

func socketAt(path string) (Address, error) {
	if !strings.HasPrefix(path, "/") || path == "/" {
		return Address{}, errors.New("a socket needs an absolute path, as in unix:///run/redis.sock")
	}
	if len(path) > maxSocketPath {
		return Address{}, fmt.Errorf("a socket's path may be %d bytes long, and this one is %d", maxSocketPath, len(path))
	}
	return Address{Network: "unix", Addr: path}, nil
}

// hostPort checks s and adds defaultPort, if there is one, where the port is left out.
func hostPort(s, defaultPort string) (string, error) {
	if s == "" {
		return "", errors.New("the host is missing")
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil && defaultPort != "" {
		host, port, err = net.SplitHostPort(s + ":" + defaultPort)
	}
	if err != nil {
		return "", errors.New("expected host:port, as in 127.0.0.1:6379 or [::1]:6379")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return "", errors.New("the port must be a number from 0 to 65535")
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`/,@?#$"'{}`, r) }) {
		return "", errors.New("the host holds a character that no host name has")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func parseDB(s string) (int, error) {
	if s == "" {
		return 0, nil
	}
	db, err := strconv.ParseUint(s, 10, 31)
	if err != nil {
		return 0, errors.New("the database must be a number, 0 or more")
	}
	return int(db), nil
}

// String gives the address in a form that Parse reads, without the password.
func (a Address) String() string {
	var login, db, secure string
	if a.Username != "" {
		login = url.User(a.Username).String() + ":@"
	}
	if a.DB != 0 {
		db = "/" + strconv.Itoa(a.DB)
	}
	if a.TLS {
		secure = "s"
	}
	switch {
	case a.Network == "unix" && a.DB != 0:
		return "unix://" + login + a.Addr + "?db=" + strconv.Itoa(a.DB)
	case a.Network == "unix":
		return "unix://" + login + a.Addr
	case len(a.Sentinels) > 0:
		return "redis" + secure + "+sentinel://" + login + strings.Join(a.Sentinels, ",") + "/" + url.PathEscape(a.MasterName) + db
	case login+db+secure == "":
		return a.Addr
	}
	return "redis" + secure + "://" + login + a.Addr + db
}

// GoString keeps the password out of %#v.
func (a Address) GoString() string { return strconv.Quote(a.String()) }

// MarshalText keeps the password out of JSON and of structured logs.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }
