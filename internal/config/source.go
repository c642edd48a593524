package config

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
)

const (
	variablePrefix = "RESPGUARD_"
	configFlag     = "config"
)

// AddFlags adds the flags that `serve` and `check` share. They are plain strings until Load,
// because pflag would quote a bad address, password and all, in its own error.
func AddFlags(flags *pflag.FlagSet) {
	defaults := Default()
	flags.StringArray("listen", []string{defaults.Listen[0].String()}, "`address` for clients: host:port or unix:///path; repeat it for several")
	flags.String("upstream", defaults.Upstream.String(), "Redis's `address`: host:port, redis://, rediss://, unix:// or redis+sentinel://")
	flags.String("admin", defaults.Admin, "`address` for the dashboard, metrics and health checks, or off")
	flags.String("mode", string(defaults.Mode), "`mode`: enforce, or observe to log every decision and change nothing")
	flags.String("threads", "", "`number` of event loops (default: the CPUs available)")
	flags.String("mirror", "", "`address` of a second Redis that gets a copy of the traffic")
	flags.Bool("takeover", false, "take over the addresses of a running respguard even if its upstream is another")
	flags.String(configFlag, "", "YAML `file` of settings; flags and RESPGUARD_* variables beat it")
}

// Source is where settings come from: a flag beats its variable, which beats the file.
type Source struct {
	flags   *pflag.FlagSet
	hangups chan os.Signal
	delays  reloadDelays

	// About the last Load; Watch takes them over.
	loaded snapshot
	result *loadResult
}

// loadResult is a configuration and what is known about its making.
type loadResult struct {
	config   *Config
	document *document
	notes    []string
}

// NewSource reads flags that AddFlags has added, once they are parsed. From here on SIGHUP no longer
// ends the process: one that comes before Watch has started waits for it.
func NewSource(flags *pflag.FlagSet) *Source {
	s := &Source{flags: flags, hangups: make(chan os.Signal, 1), delays: defaultDelays}
	signal.Notify(s.hangups, syscall.SIGHUP)
	return s
}

// Path names the config file, and is empty when there is none.
func (s *Source) Path() string {
	path, _ := s.override(configFlag)
	return path
}

// Load returns the settings, or an error that says where the wrong one came from.
func (s *Source) Load() (*Config, error) {
	var file snapshot
	if path := s.Path(); path != "" {
		file = readWhenFinished(path, s.delays)
	}
	result, err := s.build(file)
	if err != nil {
		return nil, err
	}
	s.loaded, s.result = file, result
	return result.config, nil
}

// Notes lists what the last Load accepted but its user may not expect. Watch logs them.
func (s *Source) Notes() []string {
	if s.result == nil {
		return nil
	}
	return s.result.notes
}

func (s *Source) build(file snapshot) (*loadResult, error) {
	if file.err != nil {
		return nil, fmt.Errorf("config file: %w", file.err)
	}
	path := s.Path()
	result := &loadResult{config: Default(), notes: mistypedVariables()}
	c := result.config

	var err error
	var lines map[string]int
	result.document, err = parseDocument(file.content)
	if err == nil {
		lines, err = result.document.decode(c, filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}

	if path != "" && result.document.root == nil {
		result.notes = append(result.notes, path+" holds no settings, so the defaults apply")
	}

	origins := map[string]string{}
	for name, line := range lines {
		origins[name] = fmt.Sprintf("%s: line %d: %s", path, line, name)
	}
	for _, setting := range c.settings() {
		text, origin := s.override(setting.name, setting.shortName())
		if origin == "" || setting.set == nil {
			continue
		}
		inFile := setting.value()
		setting.clear()
		if err := setting.set(text); err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		if line, ok := lines[setting.name]; ok && !setting.holds(inFile) {
			result.notes = append(result.notes, fmt.Sprintf("%s on line %d of %s has no effect: %s beats it", setting.name, line, path, origin))
		}
		origins[setting.name] = origin
	}

	c.Sentinel.TLS = c.Sentinel.TLS || c.Sentinel.IsSet()
	if conflict := c.validate(); conflict != nil {
		return nil, fmt.Errorf("%s: %s", cmp.Or(origins[conflict.setting], conflict.setting), conflict.problem)
	}
	return result, nil
}

// override returns the text of the flag, or else the variable, that has one of these names, and its spelling.
// An empty variable counts as unset.
func (s *Source) override(names ...string) (text, origin string) {
	for _, name := range names {
		if flag := s.flags.Lookup(name); flag != nil && flag.Changed {
			if list, ok := flag.Value.(pflag.SliceValue); ok {
				return strings.Join(list.GetSlice(), ","), "--" + name
			}
			return flag.Value.String(), "--" + name
		}
	}
	for _, name := range names {
		// A secret made from a file tends to keep that file's last newline.
		if text := strings.TrimSpace(os.Getenv(variableFor(name))); name != "" && text != "" {
			return text, variableFor(name)
		}
	}
	return "", ""
}

func variableFor(name string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(name, ".", "_"))
}

// mistypedVariables finds names that are nearly ours. An unknown one cannot be an error:
// Kubernetes sets RESPGUARD_PORT and more in every pod beside a Service named respguard.
func mistypedVariables() []string {
	known := []string{"CONFIG"}
	for _, setting := range Default().settings() {
		for _, name := range []string{setting.name, setting.shortName()} {
			if name != "" && setting.set != nil {
				known = append(known, strings.TrimPrefix(variableFor(name), variablePrefix))
			}
		}
	}
	var notes []string
	for _, variable := range os.Environ() {
		variable, _, _ = strings.Cut(variable, "=")
		if name, ours := strings.CutPrefix(variable, variablePrefix); ours && !slices.Contains(known, name) {
			if meant := nearest(name, known); meant != "" {
				notes = append(notes, fmt.Sprintf("%s is not a setting: did you mean %s%s?", variable, variablePrefix, meant))
			}
		}
	}
	return notes
}
